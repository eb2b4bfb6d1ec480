"""pycocoevalcap as its users call it: scoring_peer.py PREDICTIONS.csv CLOTHO.csv METRICS"""

import csv
import json
import sys
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer


def read(path: str) -> dict[str, list[str]]:
    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = sorted(list(csv.reader(file))[1:])
    return PTBTokenizer().tokenize({row[0]: [{"caption": c} for c in row[1:]] for row in rows})


if __name__ == "__main__":
    meteor = Meteor() if "meteor" in sys.argv[3] else None  # loads while the others work
    captions = read(sys.argv[2]), read(sys.argv[1])
    bleus, _ = Bleu().compute_score(*captions, verbose=0)
    scores = {f"bleu_{order}": score for order, score in enumerate(bleus, 1)}
    for name, scorer in {"rouge_l": Rouge(), "cider_d": Cider(), "meteor": meteor}.items():
        if scorer:
            scores[name], _ = scorer.compute_score(*captions)
    print(json.dumps({"scores": scores}))
