"""Sentence-BERT similarity: a candidate's mean cosine with its references."""

import hashlib
import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel
from transformers.utils import logging

from simtl.files import Store
from simtl.files.digests import file_digests
from simtl.metrics.bert import CaptionEncoder, loading
from simtl.metrics.measure import Floats


def similarities(
    candidates: Sequence[str], references: Sequence[Sequence[str]], folder: Path
) -> Floats:
    logging.disable_progress_bar()
    with loading(folder):
        settings = json.loads((folder / "sentence_bert_config.json").read_bytes())
        model, report = AutoModel.from_pretrained(
            folder, local_files_only=True, output_loading_info=True
        )
        if any(not name.startswith("pooler.") for name in report["missing_keys"]):
            raise KeyError  # transformers would carry on with random weights
    encode = CaptionEncoder(
        model, folder, settings["max_seq_length"], lambda states: states.mean(dim=1)
    )

    def directions(captions: Sequence[str]) -> NDArray[np.float32]:
        return torch.nn.functional.normalize(encode(captions)).numpy()

    files = sorted(path for path in folder.iterdir() if path.is_file())
    store = Store("references", list(map(str, file_digests(files))))
    key = hashlib.sha256(json.dumps(references).encode()).hexdigest()
    if (means := store.get(key)) is None:
        # The mean of the cosines is one dot product with the mean of the references' directions.
        ends = np.cumsum([len(captions) for captions in references])
        clips = np.split(directions(list(chain(*references))), ends[:-1])
        means = np.stack([clip.mean(axis=0) for clip in clips]).tobytes()
        store.put(key, means)
    products = directions(candidates) * np.frombuffer(means, np.float32).reshape(
        len(references), -1
    )
    scores: Floats = products.sum(axis=1, dtype=np.float64)
    return scores
