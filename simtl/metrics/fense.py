"""FENSE's two parts (Zhou et al. 2022): a fluency error detector, and Sentence-BERT similarity."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel
from transformers.utils import logging

from simtl.errors import SimtlError
from simtl.files import Store
from simtl.files.digests import file_digests
from simtl.hardware import choose_hardware
from simtl.metrics.files import model_folder
from simtl.metrics.measure import Floats
from simtl.progress import track

MOST_TOKENS = 64
ANY_ERROR = -1  # the outputs before it are five particular errors, which no score uses
BATCH = 64


def error_probabilities(candidates: Sequence[str], checkpoint: Path) -> Floats:
    """The detector gives six outputs from BERT's first token."""
    stored = read_checkpoint(checkpoint)
    folder = model_folder(stored["model_type"])
    weights = dict(stored["state_dict"])
    weights.pop("encoder.embeddings.position_ids", None)  # a buffer that is no longer saved
    with loading(folder):
        encoder = AutoModel.from_config(AutoConfig.from_pretrained(folder, local_files_only=True))
        head = torch.nn.Linear(encoder.config.hidden_size, stored["num_classes"])
        torch.nn.ModuleDict({"encoder": encoder, "clf": head}).load_state_dict(weights)

    encode = CaptionEncoder(encoder, folder, MOST_TOKENS, lambda states: states[:, 0])
    with torch.inference_mode():
        logits = head(encode([re.sub(r"[^\w\s]", "", caption).lower() for caption in candidates]))
    probabilities: Floats = logits[:, ANY_ERROR].sigmoid().double().numpy()
    return probabilities


def similarities(
    candidates: Sequence[str], references: Sequence[Sequence[str]], folder: Path
) -> Floats:
    """Each candidate's mean cosine with its references."""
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


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    """Building a model draws random numbers, which must not disturb a caller's seeded run."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:  # transformers and safetensors raise many kinds
        raise SimtlError(
            f"{folder} cannot be loaded ({type(error).__name__}): "
            "delete it and run `simtl doctor --fetch`"
        ) from error


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The detector's `model_type`, `num_classes` and `state_dict`. No code in the file is run."""
    with loading(path):
        return dict(torch.load(path, map_location="cpu", weights_only=True))


class CaptionEncoder:
    """One vector for each caption from a BERT-like model, in fp32."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer_folder: Path,
        most_tokens: int,
        pool: Callable[[Tensor], Tensor],  # (batch, tokens, width) -> (batch, width)
    ) -> None:
        with loading(tokenizer_folder):
            self.tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder, local_files_only=True)
            if len(self.tokenizer) < model.config.vocab_size // 2:
                raise FileNotFoundError  # without its vocabulary, every word would be unknown
        self.device = torch.device("cpu")
        with suppress(SimtlError):  # a GPU that this torch cannot use; scoring needs none
            self.device = choose_hardware().device
        self.model = torch.nn.Module.to(model, self.device, torch.float32).eval()
        self.most_tokens, self.pool = most_tokens, pool

    @torch.inference_mode()
    def __call__(self, captions: Sequence[str]) -> Tensor:
        """Each distinct caption runs once, beside others of its length, so nothing is padded."""
        distinct = list(dict.fromkeys(captions))
        encoded = self.tokenizer(distinct, truncation=True, max_length=self.most_tokens)
        tokens = dict(zip(distinct, encoded["input_ids"], strict=True))
        by_length: dict[int, list[str]] = {}
        for caption in distinct:
            by_length.setdefault(len(tokens[caption]), []).append(caption)
        batches = [
            alike[start : start + BATCH]
            for alike in by_length.values()
            for start in range(0, len(alike), BATCH)
        ]
        vectors: dict[str, Tensor] = {}
        for batch in track(batches, "Reading captions"):
            ids = torch.tensor([tokens[caption] for caption in batch], device=self.device)
            pooled = self.pool(self.model(input_ids=ids).last_hidden_state)
            vectors.update(zip(batch, pooled.to("cpu", copy=True), strict=True))
        return torch.stack([vectors[caption] for caption in captions])
