"""Everything that a run can be told. The defaults are the paper's."""

import math
from dataclasses import dataclass, field
from operator import attrgetter

from simtl.checkpoint import DecodingConfig
from simtl.errors import SimtlError
from simtl.model import ModelConfig


@dataclass
class DataSettings:
    manifest: str | None = None  # takes the place of `dataset`
    dataset: str | None = None  # clotho or audiocaps
    root: str | None = None  # the dataset's folder; by default, one in the cache
    version: int = 1  # of AudioCaps
    offline: bool = False
    extra: list[str] = field(default_factory=list)  # manifests whose training clips are mixed in
    split_seed: int = 0  # apart from `seed`, so that runs with other seeds share their test clips
    drop_leaks: bool = False
    drop_unreadable: bool = False
    views: int = 4  # cached SpecAugment views of each training clip; 0 for no augmentation
    fresh_views: bool = False  # encode afresh at every step instead


@dataclass
class TrainSettings:
    epochs: int = 20
    batch_size: int = 32  # over all devices
    accumulate: int = 1
    lr: float = 3e-5
    projection_lr: float | None = None  # these two are `lr` by default
    translator_lr: float | None = None
    cycle_epochs: float = 4
    warmup_epochs: float = 0
    weight_decay: float = 0.01
    clip: float = 1.0
    label_smoothing: float = 0.1
    alpha: float = 0.95  # the audio branch's share in the merge
    beta: float = 0.5  # the caption loss's share
    temperature: float = 0.07
    momentum: bool = True  # false: both branches use one set of weights and one optimiser step
    validations_per_epoch: int = 3
    patience: float = 4  # epochs
    keep_from: float = 0  # the share of training before which no model is kept
    devices: int = 1  # on each machine
    machines: int = 1

    @property
    def processes(self) -> int:
        return self.devices * self.machines


@dataclass
class Settings:
    out: str = "checkpoints/run"
    seed: int = 0
    encoder: str = "htsat"
    encoder_weights: str | None = None
    text_encoder: str = "instructor"
    bart: str | None = "facebook/bart-base"  # null: from scratch, shaped by `model.bart`
    init: str | None = None  # a model folder to start from
    device: str = "auto"
    precision: str = "auto"
    score_test: bool = True
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainSettings = field(default_factory=TrainSettings)
    decoding: DecodingConfig = field(default_factory=DecodingConfig)


TINY = 1e-12
LIMITS = {
    "seed": (0, 2**31),
    "data.views": (0, 100),
    "model.steps": (1, 1024),
    "model.encoder_layers": (1, 64),
    "model.decoder_layers": (1, 64),
    "model.kernel": (1, 4096),
    "model.dropout": (0, 0.99),
    "model.bart.width": (2, 8192),
    "model.bart.heads": (1, 128),
    "model.bart.encoder_layers": (0, 64),
    "model.bart.decoder_layers": (1, 64),
    "model.bart.ffn_width": (1, 32768),
    "model.bart.positions": (1024, 16384),
    "train.epochs": (1, 100_000),
    "train.batch_size": (1, 65_536),
    "train.accumulate": (1, 4096),
    "train.lr": (TINY, 1),
    "train.projection_lr": (TINY, 1),
    "train.translator_lr": (TINY, 1),
    "train.cycle_epochs": (TINY, math.inf),
    "train.warmup_epochs": (0, 100_000),
    "train.weight_decay": (0, 1000),
    "train.clip": (TINY, math.inf),
    "train.label_smoothing": (0, 1),
    "train.alpha": (0, 1),
    "train.beta": (0, 1),
    "train.temperature": (TINY, 1000),
    "train.validations_per_epoch": (1, 1000),
    "train.patience": (TINY, math.inf),
    "train.keep_from": (0, 1),
    "train.devices": (1, 64),
    "train.machines": (1, 1024),
    "decoding.no_repeat_ngram": (0, 100),
    "decoding.length_penalty": (-10, 10),
}


def check(settings: Settings) -> None:
    for name, (least, most) in LIMITS.items():
        value = attrgetter(name)(settings)
        if value is not None and not least <= value <= most:
            raise SimtlError(f"{name}={value} is out of range: give {least} to {most}")
    bart = settings.model.bart
    if bart.width % bart.heads:
        raise SimtlError(
            f"model.bart.width={bart.width} cannot be cut into model.bart.heads={bart.heads} "
            "equal parts: change one of them"
        )
