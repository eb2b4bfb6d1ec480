"""Reading and writing a checkpoint folder. Nothing in it is a pickle."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from simtl.checkpoint.card import LICENCE, LICENCE_FILE, model_card
from simtl.checkpoint.config import FORMAT_VERSION, Config, upgraded_name
from simtl.checkpoint.pretrained import empty_decoder
from simtl.checkpoint.weights import digest, read_weights, save_weights, saved_digest
from simtl.data.seen import SEEN_FILES, Seen
from simtl.encoders import AudioEncoder
from simtl.errors import SimtlError, some_of
from simtl.files import protect, save_text
from simtl.metrics.corpus_cider import CorpusCider
from simtl.model import Bart, Decoder, SimTLNet, Vocabulary
from simtl.model.lora import merged_weights

CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
CARD, NGRAMS = "README.md", "ngrams.safetensors"
FILES = (CONFIG, WEIGHTS, TOKENIZER, CARD, LICENCE_FILE, NGRAMS, *SEEN_FILES)
TABLE = "decoder.lm_head.weight"  # BART's embeddings
LANGUAGE_MODEL = "decoder.language_model."  # before each weight of any other decoder
ENCODER = "encoder."  # then its number, before each weight of an audio encoder that has learned


@dataclass
class Checkpoint:
    config: Config
    model: SimTLNet
    vocabulary: Vocabulary
    seen: Seen = field(default_factory=Seen)
    cider: CorpusCider = field(default_factory=CorpusCider)  # with the training captions' weights
    encoder_weights: dict[str, Tensor] = field(default_factory=dict)  # those that it has learned
    learning_encoder: AudioEncoder | None = None  # during training, in their place

    @classmethod
    def of_weights(cls, config: Config, weights: Mapping[str, Tensor], *rest: Any) -> Self:
        """Around these very tensors. `rest` are the vocabulary and the fields after it."""
        learned = {name: w.float() for name, w in weights.items() if name.startswith(ENCODER)}
        checkpoint = cls(config, assemble(config, weights), *rest)
        checkpoint.encoder_weights = learned
        return checkpoint

    @cached_property
    def checksum(self) -> str:
        """Of the weights. A loaded checkpoint has its file's."""
        return digest({name: weights.cpu() for name, weights in self.weights().items()})

    def weights(self) -> dict[str, Tensor]:
        """Those of the trained model: without the twin, and with any LoRA merged in."""
        weights = {n: w for n, w in merged_weights(self.model).items() if not n.startswith("twin.")}
        weights |= self.encoder_weights
        for number, part in enumerate(self.learning_encoder.parts if self.learning_encoder else ()):
            merged = merged_weights(part).items()
            weights |= {f"{ENCODER}{number}.{name}": w.contiguous() for name, w in merged}
        return weights

    def on_trained_tokens(self) -> tuple[SimTLNet, Vocabulary]:
        """Captions use a tenth of BART's tokens, and scoring the rest is a third of the work."""
        if self.config.decoder:
            raise SimtlError("decoding.trained_tokens_only is only for BART: leave it out")
        if (trained := self.config.vocabulary["trained"]) is None:
            return self.model, self.vocabulary
        weights = self.weights()
        model = assemble(self.config, weights | {TABLE: weights[TABLE][trained]})
        return model, Vocabulary(self.vocabulary.tokenizer, self.vocabulary.prompt, kept=trained)


def save_checkpoint(checkpoint: Checkpoint, folder: Path, dtype: torch.dtype | None = None) -> None:
    """Matrices are stored in `dtype`, or else as they are."""
    weights, config = checkpoint.weights(), checkpoint.config
    config.format_version = FORMAT_VERSION
    ngrams = {name: torch.from_numpy(array) for name, array in vars(checkpoint.cider).items()}
    with staged(folder) as scratch:
        save_weights(
            {n: w.to(dtype) if dtype and w.ndim > 1 else w for n, w in weights.items()},
            scratch / WEIGHTS,
        )
        save_weights(ngrams, scratch / NGRAMS)
        save_text(scratch / TOKENIZER, checkpoint.vocabulary.tokenizer.to_str())
        checkpoint.seen.save(scratch)
        save_text(
            scratch / CARD, model_card(config, {"learned": _count(checkpoint.model, weights)})
        )
        save_text(scratch / LICENCE_FILE, LICENCE)
        save_text(scratch / CONFIG, json.dumps(asdict(config), indent=2) + "\n")


def _count(model: SimTLNet, weights: Mapping[str, Tensor]) -> int:
    """The model's parameters, and the weights of an encoder that has learned."""
    parameters = model.named_parameters()
    counted = [p for n, p in parameters if not n.startswith("twin.") and ".lora_" not in n]
    tuned = [w for name, w in weights.items() if name.startswith(ENCODER)]
    return sum(tensor.numel() for tensor in (*counted, *tuned))


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder that becomes `folder`, once all of its files are on the disk.

    If `folder` exists, each file is moved in whole, and other people's files there stay.
    """
    scratch = (folder if folder.is_dir() else folder.parent) / f".{os.urandom(8).hex()}.partial"
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for path in filter(Path.is_file, scratch.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        if not folder.is_dir():
            scratch.rename(folder)
        for path in scratch.glob("*"):
            path.replace(folder / path.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def read_config(folder: Path) -> Config:
    path = folder / CONFIG
    protect([*(folder / name for name in FILES), *folder.glob("*.safetensors")])
    if not path.is_file():
        inner = folder / "model"
        fix = inner if (inner / CONFIG).is_file() else "the model folder that `simtl train` wrote"
        raise SimtlError(f"there is no {CONFIG} in {folder}: give {fix}")
    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] > FORMAT_VERSION:
            raise SimtlError(f"{folder} was written by a newer simtl: upgrade this one")
        return Config.from_json(saved)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SimtlError(
            f"{path} does not describe a simtl model ({type(error).__name__}: {error}): "
            "give the model folder that `simtl train` wrote"
        ) from error


def load_checkpoint(folder: Path) -> Checkpoint:
    config = read_config(folder)
    try:
        marks = (config.vocabulary.get(mark) for mark in ("prompt", "end"))
        vocabulary = Vocabulary(Tokenizer.from_file(str(folder / TOKENIZER)), *marks)
        weights = {upgraded_name(n): w for n, w in read_weights(folder / WEIGHTS).items()}
        # Format 1 has no checksum, but a download that stopped leaves whole matrices of zeros.
        matrices = (w for w in weights.values() if w.ndim > 1 and config.format_version == 1)
        if not all(matrix[-1].any() for matrix in matrices):
            raise ValueError(f"part of {WEIGHTS} is blank")
        ngrams = read_weights(folder / NGRAMS) if (folder / NGRAMS).exists() else {}
        cider = CorpusCider(**{name: tensor.numpy() for name, tensor in ngrams.items()})
        checkpoint = Checkpoint.of_weights(config, weights, vocabulary, Seen.load(folder), cider)
    except SimtlError as error:
        raise SimtlError(f"{folder}: {error}") from error
    except Exception as error:  # tokenizers raises plain Exception
        cause = " ".join(str(error).split())[:200]
        raise SimtlError(f"{folder} is incomplete or damaged ({cause}): copy it again") from error
    if vocabulary.size != config.vocabulary["size"] or (
        TABLE in weights and vocabulary.size != len(weights[TABLE])
    ):
        raise SimtlError(f"{folder / TOKENIZER} belongs to another model: copy the folder again")
    if checksum := saved_digest(folder / WEIGHTS):
        checkpoint.checksum = checksum
    return checkpoint


def build_model(config: Config, decoder: Decoder) -> SimTLNet:
    audio_widths = [record.layer_widths or [record.width] for record in config.audio_encoders]
    text_width = config.text_encoder.width if config.text_encoder else None
    return SimTLNet(config.model, audio_widths, text_width, decoder)


def assemble(config: Config, weights: Mapping[str, Tensor]) -> SimTLNet:
    """A model in eval mode around these very tensors, with nothing of ours initialised."""
    shape, decoder = config.model, None
    weights = {name: w for name, w in weights.items() if not name.startswith(ENCODER)}
    if config.decoder:
        decoder = empty_decoder(config.decoder, shape.bart.width, config.vocabulary["size"])
    with torch.device("meta"):
        model = build_model(config, decoder or Bart(shape.bart, len(weights[TABLE]), shape.dropout))
    tied: dict[object, Tensor] = {}  # one parameter for all the names of one tensor
    shared = {
        n: tied.setdefault((w.data_ptr(), w.shape), w if _stays_bf16(n, w) else w.float())
        for n, w in weights.items()
    }
    parameters = {id(w): nn.Parameter(w) for w in tied.values()}
    buffers = dict(model.named_buffers())
    state = {name: w if name in buffers else parameters[id(w)] for name, w in shared.items()}
    if differing := state.keys() ^ model.state_dict().keys():
        raise SimtlError(
            f"the model was saved by code with other parameters ({some_of(sorted(differing), 3)}): "
            "open it with that code"
        )
    model.load_state_dict(state, assign=True)
    return model.eval()


def _stays_bf16(name: str, weights: Tensor) -> bool:
    return name.startswith(LANGUAGE_MODEL) and weights.dtype == torch.bfloat16
