"""Captions' token states from INSTRUCTOR or any other Hugging Face text encoder."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from simtl import fast
from simtl.encoders.frames import Frames
from simtl.encoders.hub import (
    WEIGHT_FILES,
    from_pretrained,
    load_model,
    model_file,
    read_hub_config,
)
from simtl.encoders.store import FrameStore, NotCached
from simtl.encoders.weights import file_weights_digest, fingerprint
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.hardware import Hardware
from simtl.progress import track

INSTRUCTOR = "hkunlp/instructor-base"
INSTRUCTION = "Represent the audio caption: "
MOST_TOKENS = 512
BATCH_TOKENS = {"cpu": 2048, "mps": 8192, "cuda": 32_768}
CAPTIONS_AT_ONCE = 1024
PROBE = "A Dog barks, then 2 café doors creak."  # its ids tell tokenizers apart


class TextEncoder:
    def __init__(self, source: str, hardware: Hardware, accelerate: bool = True) -> None:
        from transformers import AutoModel, AutoModelForTextEncoding, AutoTokenizer
        from transformers.models.auto.modeling_auto import MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES

        self.name, self.hardware, self.accelerated = source, hardware, accelerate
        # AutoModel would put a random decoder behind a T5 encoder.
        known = read_hub_config(source).get("model_type") in MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES
        weights = model_file(source, *WEIGHT_FILES)
        model = load_model(AutoModelForTextEncoding if known else AutoModel, weights, ("pooler.",))
        if model.main_input_name != "input_ids":
            raise SimtlError(f"{source} is not a text model: choose one like {INSTRUCTOR}")
        self.width: int = model.config.hidden_size
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.model.to(hardware.device)
        if accelerate:
            fast.accelerate(self.model, hardware.int8)

        # Given a folder without a vocabulary, transformers makes up an empty tokenizer.
        vocabulary = model_file(source, "tokenizer.json", "vocab.txt", "spiece.model", "vocab.json")
        fetched = expand(source).is_dir() or _has_settings(vocabulary.parent)
        self.tokenizer = from_pretrained(
            AutoTokenizer, str(vocabulary.parent) if fetched else source
        )
        # Truncation is set as `encode` sets it: a change under another thread's feet would raise.
        texts = [INSTRUCTION.strip(), INSTRUCTION + PROBE]
        alone, probe = self.tokenizer(texts, truncation=True, max_length=MOST_TOKENS).input_ids
        # A start token goes with the instruction; the end token stays with the caption.
        self.instruction_tokens = len(alone) - int(alone[-1] != probe[len(alone) - 1])
        self.fingerprint = fingerprint("text", file_weights_digest(weights), {"probe": probe})

    @torch.no_grad()
    def encode(self, captions: Sequence[str]) -> list[Tensor]:
        """Float32 (tokens, width) for each caption, read after the instruction but without it."""
        if not captions:
            return []
        if not all(caption.strip() for caption in captions):
            raise SimtlError("a caption is empty: fill it in or remove it")
        by_length: dict[int, dict[int, list[int]]] = defaultdict(dict)
        texts = [INSTRUCTION + caption.strip() for caption in captions]
        tokens = self.tokenizer(texts, truncation=True, max_length=MOST_TOKENS).input_ids
        for index, ids in enumerate(tokens):
            by_length[len(ids)][index] = ids
        states: dict[int, Tensor] = {}
        for length, group in by_length.items():  # captions of one length need no padding
            size = BATCH_TOKENS[self.hardware.device.type] // length
            batches = torch.tensor(list(group.values())).split(size)
            rows = (row for batch in batches for row in self._states(batch))
            for index, row in zip(group, rows, strict=True):
                states[index] = row[self.instruction_tokens :]
        return [states[index] for index in range(len(captions))]

    def _states(self, ids: Tensor) -> Tensor:
        with self.hardware.autocast():
            states: Tensor = self.model(input_ids=ids.to(self.hardware.device)).last_hidden_state
        return states.to(self.hardware.dtype).cpu().float()  # rounded as the cache stores them


def load_text_encoder(name: str, hardware: Hardware, accelerate: bool = True) -> TextEncoder:
    """`name` is "instructor", a hub id or a folder."""
    return TextEncoder(INSTRUCTOR if name == "instructor" else name, hardware, accelerate)


class TextCache:
    def __init__(self, encoder: TextEncoder) -> None:
        self.encoder = encoder
        self.store = FrameStore(
            encoder.fingerprint,
            encoder.width,
            encoder.hardware,
            encoder.accelerated,
            "text-features",
        )

    def fill(self, captions: Iterable[str]) -> None:
        self.store.disk.sync()
        missing = {caption for caption in captions if _key(caption) not in self.store}
        to_do = sorted(missing, key=lambda caption: (len(caption), caption))  # for fuller batches
        for start in track(range(0, len(to_do), CAPTIONS_AT_ONCE), "Encoding captions"):
            if self.store.room > 0:  # or it could not be kept
                self._compute(to_do[start : start + CAPTIONS_AT_ONCE])
        self.store.disk.sync()

    def get(self, caption: str) -> Tensor:
        """(tokens, width). A missing or damaged entry is computed again."""
        with suppress(NotCached):
            return _read(self.store, caption)
        return self._compute([caption])[0]

    def reader(self) -> Callable[[str], Tensor]:
        """`get` for a worker process, like `FeatureCache.reader`."""
        return partial(_read, self.store)

    def _compute(self, captions: Sequence[str]) -> list[Tensor]:
        encoded = self.encoder.encode(captions)
        for caption, states in zip(captions, encoded, strict=True):
            self.store.put(_key(caption), Frames(states, torch.arange(len(states))))
        return encoded


def _read(store: FrameStore, caption: str) -> Tensor:
    return store.get(_key(caption)).values


def _key(caption: str) -> str:
    return hashlib.sha256(caption.encode()).hexdigest()[:32]


def _has_settings(folder: Path) -> bool:
    return (folder / "tokenizer_config.json").exists()
