"""Processor seconds of `simtl evaluate` beside pycocoevalcap, each run with an empty cache.

python benchmarks/scoring.py PREDICTIONS.csv clotho_captions_evaluation.csv AUDIOCAPS_TRAIN.csv
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from simtl.manifest import read_references
from simtl.manifest.writing import save_rows

QUICK = "bleu_1,bleu_2,bleu_3,bleu_4,rouge_l,cider_d"
METRIC_SETS = {"BLEU, ROUGE-L, CIDEr-D": QUICK, "with METEOR": f"{QUICK},meteor"}
PEER = Path(__file__).with_name("scoring_peer.py")


def processor_seconds() -> float:
    """Of finished subprocesses, Java among them. A busy machine changes it less than the clock."""
    times = os.times()
    return times.children_user + times.children_system


def timed(*arguments: object) -> tuple[float, dict]:
    with tempfile.TemporaryDirectory() as cache:
        start = processor_seconds()
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            capture_output=True,
            check=True,
            env=os.environ | {"SIMTL_CACHE": cache},
        )
        return processor_seconds() - start, json.loads(result.stdout)["scores"]


def ours(predictions: Path, references: Path, metrics: str) -> tuple[float, dict]:
    return timed("-m", "simtl", "evaluate", predictions, references, "--json", "--metrics", metrics)


def beside_the_peer(predictions: Path, references: Path, rounds: int) -> None:
    for title, metrics in METRIC_SETS.items():
        times = []
        for _ in range(rounds):
            our_time, our_scores = ours(predictions, references, metrics)
            their_time, their_scores = timed(PEER, predictions, references, metrics)
            assert all(abs(our_scores[name] - their_scores[name]) < 1e-6 for name in our_scores)
            times.append((our_time, their_time))
        mine, theirs = map(median, zip(*times, strict=True))
        print(f"{title}: {mine:.2f} s, pycocoevalcap {theirs:.2f} s, {theirs / mine:.1f}x")


def growth(caption_file: Path) -> None:
    """Clips made of five consecutive captions, the first of which is the prediction."""
    captions = [caption for clip in read_references(caption_file) for caption in clip.captions]
    with tempfile.TemporaryDirectory() as folder:
        predictions, references = Path(folder, "p.csv"), Path(folder, "r.csv")
        for clips in (2500, 5000, 10_000):
            rows = [(n // 5, text) for n, text in enumerate(islice(cycle(captions), 5 * clips))]
            save_rows([("file_name", "caption_predicted"), *rows[::5]], predictions)
            del rows[::5]
            save_rows([("file_name", "caption"), *rows], references)
            times = (
                f"{title} {ours(predictions, references, metrics)[0]:.2f} s"
                for title, metrics in METRIC_SETS.items()
            )
            print(f"{clips:,} clips:", "; ".join(times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("predictions", "references", "many_captions"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    beside_the_peer(options.predictions, options.references, options.rounds)
    growth(options.many_captions)
