"""The fluency detector, SBERT similarity and FENSE against aac-metrics, on stand-in weights.

The detector is bert-base-uncased under a random head, saved in the published layout and shifted
so that it fires on half of the captions. The sentence model is all-MiniLM-L6-v2.
"""

# ruff: noqa: E402
import hashlib
import math
import os
import sys
import tempfile
from itertools import product
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch

sys.modules["msclap"] = MagicMock()  # imported for a metric that is not compared; needs torchaudio

from aac_metrics.functional.fense import fense
from aac_metrics.functional.fer import BERTFlatClassifier, fer

from simtl.metrics import evaluate, files, tokenise
from simtl.metrics.neural import error_probabilities

TOLERANCE = 1e-4
BERT = "google-bert/bert-base-uncased"
SOURCES = ["A dog barks", "The man's high-pitched voice rings", "Rain (heavy) falls", "Café noise"]
ENDINGS = ["", " and", " and a", ", then a door shuts.", " loudly loudly", " as birds chirp"]
CANDIDATES = [*map("".join, product(SOURCES, ENDINGS, ["", " outside"])), "", "a bell rings " * 99]
REFERENCES = [CANDIDATES[n % 11 : n % 11 + 1 + n % 5] for n in range(len(CANDIDATES))]


def write_detector(path: Path, captions: list[str]) -> None:
    torch.manual_seed(0)
    model = BERTFlatClassifier(BERT, 6)
    _, per_clip = fer(captions, echecker=model, device="cpu", return_probs=True)
    logits = per_clip["fluency_error.error_prob"].logit()
    scale = 2 / logits.std()
    state = model.state_dict()
    state["clf.weight"] *= scale
    state["clf.bias"] = (state["clf.bias"] - logits.quantile(0.5)) * scale + math.log(0.9 / 0.1)
    state["encoder.embeddings.position_ids"] = torch.arange(512)[None]
    torch.save({"model_type": BERT, "num_classes": 6, "state_dict": state}, path)


def main(folder: Path) -> bool:
    for variable in ("SIMTL_CACHE", "SIMTL_SCORING_FILES", "FENSE_DATA"):
        os.environ[variable] = str(folder)
    candidates = list(map(tokenise, CANDIDATES))
    references = [list(map(tokenise, captions)) for captions in REFERENCES]
    checkpoint = folder / files.DETECTOR
    write_detector(checkpoint, candidates)
    files.DETECTOR_SHA256 = hashlib.sha256(checkpoint.read_bytes()).hexdigest()
    files.SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
    files.fetch_detector()
    files.fetch_sentence_model()

    _, ours = evaluate(CANDIDATES, REFERENCES, ["fer", "sbert_sim", "fense"])
    ours["fluency_error.error_prob"] = error_probabilities(candidates, checkpoint)
    sentence_model = str(files.sentence_model())
    _, theirs = fense(
        candidates, references, sbert_model=sentence_model, device="cpu", return_probs=True
    )
    errors = {name: np.abs(values - theirs[name].numpy()).max() for name, values in ours.items()}
    print(f"the detector fires on {ours['fer'].sum():.0f} of {len(candidates)} captions")
    for name, error in errors.items():
        print(f"{name:<26}largest difference {error:.1e}")
    return 0 < ours["fer"].mean() < 1 and all(error < TOLERANCE for error in errors.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else 1)
