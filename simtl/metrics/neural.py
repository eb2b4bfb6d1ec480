"""The metrics that run a BERT.

FENSE (Zhou et al. 2022) is a fluency error detector and Sentence-BERT similarity. BERTScore (Zhang
et al. 2020) matches each token with the nearest one in the other sentence.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedModel
from transformers.utils import logging

from simtl.errors import SimtlError
from simtl.files import Store
from simtl.files.digests import file_digests
from simtl.hardware import choose_hardware
from simtl.metrics.files import FIX, model_folder, read_detector, scoring_folder
from simtl.metrics.measure import Floats
from simtl.progress import track

MOST_TOKENS = 64
ANY_ERROR = -1  # the outputs before it are five particular errors, which no score uses
BATCH = 64
ROBERTA_LAYERS = 10  # of 12: the bert-score package's choice for roberta-base
CLIPS_AT_ONCE = 2000  # BERTScore holds their tokens' vectors, about 200 kB a clip


def error_probabilities(candidates: Sequence[str], checkpoint: Path) -> Floats:
    """The detector gives six outputs from BERT's first token."""
    stored = read_detector(checkpoint)
    folder = model_folder(stored["model_type"])
    weights = dict(stored["state_dict"])
    weights.pop("encoder.embeddings.position_ids", None)  # a buffer that is no longer saved
    with loading(folder):
        encoder = AutoModel.from_config(AutoConfig.from_pretrained(folder, local_files_only=True))
        head = torch.nn.Linear(encoder.config.hidden_size, stored["num_classes"])
        torch.nn.ModuleDict({"encoder": encoder, "clf": head}).load_state_dict(weights)

    encode = CaptionEncoder(encoder, folder, MOST_TOKENS, lambda states: states[:, 0])
    with torch.inference_mode():
        texts = [re.sub(r"[^\w\s]", "", caption).lower() for caption in candidates]
        logits = head(torch.stack(encode(texts)))
    probabilities: Floats = logits[:, ANY_ERROR].sigmoid().double().numpy()
    return probabilities


def similarities(
    candidates: Sequence[str], references: Sequence[Sequence[str]], folder: Path
) -> Floats:
    """Each candidate's mean cosine with its references."""
    with loading(folder):
        settings = json.loads((folder / "sentence_bert_config.json").read_bytes())
        most_tokens = settings["max_seq_length"]
    encode = CaptionEncoder(_pretrained(folder), folder, most_tokens, lambda states: states.mean(1))

    def directions(captions: Sequence[str]) -> NDArray[np.float32]:
        return normalize(torch.stack(encode(captions))).numpy()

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


def bertscores(
    candidates: Sequence[str], references: Sequence[Sequence[str]], source: Path | str
) -> Floats:
    """Each candidate's best F1 with a reference, without IDF weights or rescaling."""
    scores = []
    for start in range(0, len(candidates), CLIPS_AT_ONCE):
        part = slice(start, start + CLIPS_AT_ONCE)
        captions, clips = candidates[part], references[part]
        tokens = dict(_reference_tokens(source, frozenset(chain(*clips))))
        if new := [caption for caption in captions if caption not in tokens]:
            tokens.update(zip(new, _roberta(source)(new), strict=True))
        for caption, clip in zip(captions, clips, strict=True):
            scores.append(max(_greedy_f1(tokens[caption], tokens[other]) for other in clip))
    return np.array(scores)


def _greedy_f1(candidate: Tensor, reference: Tensor) -> float:
    """Of unit vectors (tokens, width). The first and last can be matched, but do not count."""
    if len(candidate) == 2:
        return 0.0
    cosines = candidate @ reference.T
    precision, recall = cosines.amax(1)[1:-1].mean(), cosines.amax(0)[1:-1].mean()
    return float(2 * precision * recall / (precision + recall))


@lru_cache(1)  # the systems of a comparison share their references
def _reference_tokens(source: Path | str, references: frozenset[str]) -> dict[str, Tensor]:
    ordered = sorted(references)
    return dict(zip(ordered, _roberta(source)(ordered), strict=True))


@lru_cache(1)
def _roberta(source: Path | str) -> "CaptionEncoder":
    model = _pretrained(source, num_hidden_layers=ROBERTA_LAYERS)
    return CaptionEncoder(model, source, 512, lambda states: normalize(states, dim=-1))


def _pretrained(source: Path | str, **config: Any) -> PreTrainedModel:
    with loading(source):
        model, report = AutoModel.from_pretrained(source, output_loading_info=True, **config)
        if any(not name.startswith("pooler.") for name in report["missing_keys"]):
            raise KeyError  # transformers would carry on with random weights
    return cast(PreTrainedModel, model)


@contextmanager
def loading(source: Path | str) -> Iterator[None]:
    """Quietly, and without disturbing a caller's random numbers. A string is a hub id."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:  # transformers and safetensors raise many kinds
        fix = f"delete it and {FIX}"
        if isinstance(source, str):
            fix = f"check the connection, or copy it to {scoring_folder() / Path(source).name}"
        raise SimtlError(f"{source} cannot be loaded ({type(error).__name__}): {fix}") from error
    finally:
        logging.set_verbosity(verbosity)


class CaptionEncoder:
    """Each caption's states from a BERT-like model, in fp32."""

    def __init__(
        self,
        model: PreTrainedModel,
        source: Path | str,
        most_tokens: int,
        pool: Callable[[Tensor], Tensor],  # (batch, tokens, width) -> (batch, ...)
    ) -> None:
        with loading(source):
            self.tokenizer = AutoTokenizer.from_pretrained(source)
            if len(self.tokenizer) < model.config.vocab_size // 2:
                raise FileNotFoundError  # without its vocabulary, every word would be unknown
        self.device = torch.device("cpu")
        with suppress(SimtlError):  # a GPU that this torch cannot use; scoring needs none
            self.device = choose_hardware().device
        self.model = torch.nn.Module.to(model, self.device, torch.float32).eval()
        self.most_tokens, self.pool = most_tokens, pool

    @torch.inference_mode()
    def __call__(self, captions: Sequence[str]) -> list[Tensor]:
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
        return [vectors[caption] for caption in captions]
