"""Training the captioner with `simtl train`'s own loop, on an encoder that simulates a tagger."""

import csv
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recipes.audiocaps import AudioCaps
from recipes.bank import Bank
from recipes.rules import RuleBuilt
from recipes.simulation import Example, Simulator
from recipes.sounds import rows
from simtl.audio import Samples
from simtl.encoders import load_audio_encoder
from simtl.encoders.precomputed import StoredFeatures
from simtl.encoders.tags import CLASSES
from simtl.errors import SimtlError
from simtl.hardware import choose_hardware
from simtl.training import Settings, train

SETTINGS = {
    "encoder": "yamnet-tags",
    "text_encoder": "sentence-transformers/all-MiniLM-L6-v2",
    "bart": None,
    "score_test": False,
    "logger": "csv",
    "data.fresh_views": True,
    "model.steps": 8,
    "model.pooling": "mean",
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.dropout": 0.0,
    "model.bart.width": 192,
    "model.bart.heads": 4,
    "model.bart.encoder_layers": 1,
    "model.bart.decoder_layers": 2,
    "model.bart.ffn_width": 768,
    "train.epochs": 6,
    "train.batch_size": 128,
    "train.lr": 2e-3,
    "train.warmup_epochs": 0.2,
    "train.cycle_epochs": None,
    "train.beta": 0.9,
    "train.weight_decay": 0.05,
    "train.validations_per_epoch": 1,
    "train.patience": 100,
    "train.keep_from": 1,  # the last: 43 clips are too few to choose a checkpoint on
}


class SimulatedTags(StoredFeatures):
    """New scores at every reading for the training examples, and YAMNet's own for real clips."""

    width = CLASSES

    def __init__(self, simulator: Simulator, examples: Sequence[Example]) -> None:
        super().__init__()
        self.tagger = load_audio_encoder("yamnet-tags", choose_hardware("cpu"))
        self.name, self.fingerprint = self.tagger.name, self.tagger.fingerprint
        self.hardware, self.simulator, self.examples = self.tagger.hardware, simulator, examples
        self.rng = np.random.default_rng(0)

    def source(self, path: Path) -> Path:
        return Path(__file__)

    def digests(self, paths: Sequence[Path]) -> list[str | SimtlError]:
        return [hashlib.sha256(path.name.encode()).hexdigest() for path in paths]

    def read(self, path: Path) -> Samples:
        if path.suffix == ".simulated":
            return self.simulator.scores(self.examples[int(path.stem)].events, self.rng)
        return self.tagger.encode(self.tagger.read(path)).values.numpy()


def write_manifest(data: Path, examples: Sequence[Example], path: Path) -> None:
    """The examples, and to validate on, those of AudioCaps' val clips that `data` has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["path", "caption", "split"])
        table.writerows((f"{n}.simulated", e.caption, "train") for n, e in enumerate(examples))
        for row in rows(data / "AUDIOCAPS/csv_files_v1/val.csv"):
            clip = data / "AUDIOCAPS/audio_16000Hz/val/{youtube_id}_{start_time}.flac".format(**row)
            if clip.exists():
                table.writerow([clip.absolute(), row["caption"], "val"])


def train_captioner(data: Path, out: Path, changes: dict[str, object]) -> Path:
    bank, audiocaps = Bank(data), AudioCaps(data)
    examples = [audiocaps.example(clip) for clip in range(len(audiocaps.clips))]
    examples += RuleBuilt(data, bank, audiocaps.counts)
    simulator = Simulator(bank, [event for example in examples for event in example.events])
    write_manifest(data, examples, manifest := out.with_suffix(".csv"))
    settings = Settings().updated(
        SETTINGS | {"out": str(out), "data.manifest": str(manifest)} | changes
    )
    return train(settings, SimulatedTags(simulator, examples)).model
