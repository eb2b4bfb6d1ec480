"""What a probe run may be told. A saved model keeps these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from simtl.audio import LONGEST_SECONDS, SHORTEST_SECONDS
from simtl.settings import Checked, InvalidSetting, setting

SECTIONS = ("mel.", "linear.", "tensor.")
RANKS = [1, 2, 3, 4, 6, 8, 11, 15, 21, 30]


@dataclass
class MelSettings(Checked):
    sample_rate: int = setting(16_000, "Of the baselines' audio.", 1000, 192_000)
    fft: int = setting(512, "Samples in a frame.", 16, 16_384)
    hop: int = setting(320, "Samples between frames.", 1, 16_384)
    bands: int = setting(64, "Mel bands.", 1, 8192)

    def check(self) -> None:
        super().check()
        if not self.fft // 16 <= self.hop <= self.fft:
            raise InvalidSetting(f"hop={self.hop} must be from fft / 16 to fft, here {self.fft}")
        if self.bands > self.fft // 2:
            raise InvalidSetting(f"bands={self.bands} is too many: give at most {self.fft // 2}")


@dataclass
class LinearSettings(Checked):
    c: float = setting(1.0, "The inverse weight of the L2 penalty.", 1e-6, 1_000_000)
    search: bool = setting(False, "Choose among c, c/10 and c/100 inside the training clips.")


@dataclass
class TensorSettings(Checked):
    ranks: list[int] = setting(RANKS, "The ranks to choose from.", 1, 100)
    steps: int = setting(8, "The steps that an encoder's frames are resampled to.", 1, 128)

    def check(self) -> None:
        super().check()
        if not self.ranks:
            raise InvalidSetting("ranks is empty: give at least one")


@dataclass
class ProbeSettings(Checked):
    window: float | None = setting(
        None, "In seconds; by default, the whole clip.", SHORTEST_SECONDS, LONGEST_SECONDS
    )
    join: str = setting(
        "mean", "How windows give a clip's answer.", choices=["mean", "max", "vote"]
    )
    class_weights: bool = setting(False, "Give each class the same weight in the loss.")
    augment: int = setting(0, "SpecAugment copies of each training clip's frames.", 0, 32)
    seed: int = setting(0, "For folds, windows and training.", 0, 2**32 - 1)
    mel: MelSettings = field(default_factory=MelSettings)
    linear: LinearSettings = field(default_factory=LinearSettings)
    tensor: TensorSettings = field(default_factory=TensorSettings)


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """`name=value`, with the value in YAML, as `Checked.from_dict` takes it."""
    values: dict[str, Any] = {}
    for override in overrides:
        name, equals, text = override.partition("=")
        try:
            value = yaml.safe_load(text)
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise InvalidSetting(f"'{override}' is not a setting: write NAME=VALUE")
        if values.setdefault(name, value) is not value and values[name] != value:
            raise InvalidSetting(f"{name} is given twice, with different values: give it once")
    return values
