"""Reading and writing a checkpoint folder. Nothing in it is a pickle."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from simtl.checkpoint.card import model_card
from simtl.checkpoint.config import FORMAT_VERSION, Config, DecodingConfig
from simtl.checkpoint.vocabulary import Vocabulary
from simtl.errors import SimtlError
from simtl.files import atomic, save_text
from simtl.model import SimTLNet

CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
CARD, SEEN_AUDIO = "README.md", "seen_audio.json"


@dataclass
class Checkpoint:
    config: Config
    model: SimTLNet
    vocabulary: Vocabulary
    seen_audio: dict[str, str]  # a file's digest -> "train" or "val"

    def for_decoding(self, decoding: DecodingConfig) -> tuple[SimTLNet, Vocabulary]:
        """Captions use a tenth of BART's tokens, and scoring the rest is a third of the work."""
        trained = self.config.vocabulary["trained"]
        if not decoding.trained_tokens_only or trained is None:
            return self.model, self.vocabulary
        weights = self.model.state_dict()
        weights["bart.shared.weight"] = weights["bart.shared.weight"][trained]
        return _assemble(self.config, weights), Vocabulary(self.vocabulary.tokenizer, trained)


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    """Each file is replaced whole, so the folder opens whenever the process dies."""
    with atomic(folder / WEIGHTS) as scratch:
        save_file(checkpoint.model.state_dict(), scratch)
    save_text(folder / TOKENIZER, checkpoint.vocabulary.tokenizer.to_str())
    save_text(folder / SEEN_AUDIO, json.dumps(checkpoint.seen_audio))
    save_text(folder / CARD, model_card(checkpoint.config))
    save_text(folder / CONFIG, json.dumps(asdict(checkpoint.config), indent=2) + "\n")
    (folder / WEIGHTS).chmod((folder / CONFIG).stat().st_mode)  # safetensors makes it private


def read_config(folder: Path) -> Config:
    path = folder / CONFIG
    if not path.is_file():
        inner = folder / "model"
        fix = inner if (inner / CONFIG).is_file() else "the model folder that `simtl train` wrote"
        raise SimtlError(f"there is no {CONFIG} in {folder}: give {fix}")
    try:
        saved = json.loads(path.read_bytes())
        if saved["format_version"] > FORMAT_VERSION:
            raise SimtlError(f"{folder} was written by a newer simtl: upgrade this one")
        return Config.from_json(saved)
    except (ValueError, KeyError, TypeError) as error:
        raise SimtlError(
            f"{path} does not describe a simtl model ({type(error).__name__}: {error}): "
            "give the model folder that `simtl train` wrote"
        ) from error


def load_checkpoint(folder: Path) -> Checkpoint:
    config = read_config(folder)
    try:
        vocabulary = Vocabulary(Tokenizer.from_file(str(folder / TOKENIZER)))
        model = _assemble(config, load_file(folder / WEIGHTS))
        seen_audio = json.loads((folder / SEEN_AUDIO).read_bytes())
    except Exception as error:  # tokenizers raises plain Exception
        cause = " ".join(str(error).split())[:200]
        raise SimtlError(f"{folder} is incomplete or damaged ({cause}): copy it again") from error
    if not vocabulary.size == config.vocabulary["size"] == len(model.bart.shared.weight):
        raise SimtlError(f"{folder / TOKENIZER} belongs to another model: copy the folder again")
    return Checkpoint(config, model, vocabulary, seen_audio)


def _assemble(config: Config, weights: dict[str, torch.Tensor]) -> SimTLNet:
    """A model around these very tensors, with nothing initialised or copied."""
    audio_width = sum(record.width for record in config.audio_encoders)
    text_width = config.text_encoder.width if config.text_encoder else None
    with torch.device("meta"):
        model = SimTLNet(config.model, audio_width, text_width, len(weights["bart.shared.weight"]))
    model.load_state_dict(weights, assign=True)
    return model
