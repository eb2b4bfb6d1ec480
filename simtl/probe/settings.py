"""What a probe run may be told. A saved model keeps these."""

from dataclasses import dataclass, field
from typing import Any, Self

from simtl.audio import LONGEST_SECONDS, SHORTEST_SECONDS
from simtl.errors import SimtlError
from simtl.probe.overrides import check_range

JOINS = ("mean", "max", "vote")
SECTIONS = ("mel.", "linear.", "tensor.")


@dataclass
class MelSettings:
    sample_rate: int = 16_000
    fft: int = 512
    hop: int = 320
    bands: int = 64

    def __post_init__(self) -> None:
        check_range("mel.sample_rate", self.sample_rate, 1000, 192_000)
        check_range("mel.fft", self.fft, 16, 16_384)
        check_range("mel.hop", self.hop, self.fft // 16, self.fft)
        check_range("mel.bands", self.bands, 1, self.fft // 2)


@dataclass
class LinearSettings:
    c: float = 1.0  # the inverse weight of the L2 penalty, as in scikit-learn
    search: bool = False  # choose among c and smaller values, inside the training clips

    def __post_init__(self) -> None:
        check_range("linear.c", self.c, 1e-6, 1_000_000)


@dataclass
class TensorSettings:
    ranks: list[int] = field(default_factory=lambda: [1, 2, 3, 4, 6, 8, 11, 15, 21, 30])
    steps: int = 8  # that an encoder's frames are resampled to

    def __post_init__(self) -> None:
        for rank in self.ranks or [0]:
            check_range("a rank in tensor.ranks", rank, 1, 100)
        check_range("tensor.steps", self.steps, 1, 128)


@dataclass
class ProbeSettings:
    window: float | None = None  # seconds; without it, a frozen feature's clip is one window
    join: str = "mean"
    class_weights: bool = False
    augment: int = 0  # SpecAugment views of frozen features, added to each training clip
    seed: int = 0
    mel: MelSettings = field(default_factory=MelSettings)
    linear: LinearSettings = field(default_factory=LinearSettings)
    tensor: TensorSettings = field(default_factory=TensorSettings)

    def __post_init__(self) -> None:
        if self.join not in JOINS:
            raise SimtlError(f"windows cannot be joined by '{self.join}': give {', '.join(JOINS)}")
        if self.window is not None:
            check_range("the window", self.window, SHORTEST_SECONDS, LONGEST_SECONDS)
        check_range("augment", self.augment, 0, 32)
        check_range("the seed", self.seed, 0, 2**32 - 1)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        kinds = {"mel": MelSettings, "linear": LinearSettings, "tensor": TensorSettings}
        return cls(**saved | {name: kind(**saved[name]) for name, kind in kinds.items()})
