"""Everything that decides a network and its training."""

from dataclasses import dataclass

from simtl.errors import SimtlError
from simtl.probe.overrides import check_range

FRONT_ENDS = ("mel", "sinc", "orthsinc")
BACK_ENDS = ("cnn", "lenet", "alexnet", "vgg", "mobilenetv3", "seresnext", "aasist")
CHOICES = {
    "front_end": FRONT_ENDS,
    "back_end": BACK_ENDS,
    "optimiser": ("adam", "sgd"),
    "schedule": ("cosine", "tenths"),
}
LIMITS = {
    "sample_rate": (1000, 192_000),
    "window": (0.01, 60),
    "kernel": (16, 16_384),
    "hop": (1, 16_384),
    "pool": (1, 1024),
    "filters": (8, 512),
    "width": (0.05, 2),
    "epochs": (1, 100_000),
    "batch_size": (2, 4096),
    "lr": (1e-8, 10),
    "front_lr_share": (0, 1000),
    "weight_decay": (0, 1),
    "noise": (0, 10),
    "penalty": (0, 1000),
    "seed": (0, 2**32 - 1),
}
FEWEST_STEPS, MOST_STEPS = 8, 20_000
MOST_FRAME_GIGABYTES = 8  # of a batch; the OrthSincNet paper's takes 0.18


@dataclass(frozen=True)
class NetSettings:
    """The defaults are a small CNN on log-mel."""

    front_end: str = "mel"
    back_end: str = "cnn"
    sample_rate: int = 16_000
    window: float = 2.0  # seconds that the network hears at once
    kernel: int = 512  # samples in a filter, or in the mel bank's FFT
    hop: int = 256  # samples between frames
    pool: int = 1  # frames whose power is averaged into one step
    filters: int = 40
    width: float = 0.125  # of the back end's published channels; cnn and lenet have one size

    epochs: int = 60  # each takes one random window from every clip
    batch_size: int = 16
    optimiser: str = "adam"
    lr: float | None = None  # see `learning_rate`
    schedule: str = "cosine"  # or `tenths`: divided by ten every ten epochs
    front_lr_share: float = 0.02  # the filters' rate, as a share of lr
    weight_decay: float = 0.0  # of the back end
    noise: float = 0.0  # Gaussian, up to this share of a window's root mean square
    spec_augment: bool = True
    penalty: float = 0.1  # lambda, the weight of orthsinc's orthogonality penalty
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise SimtlError(f"unknown {name} '{value}': choose {', '.join(choices)}")
        for name, (least, most) in LIMITS.items():
            if (value := getattr(self, name)) is not None:
                check_range(name, value, least, most)
        if self.hop > self.kernel:
            raise SimtlError(
                f"a hop of {self.hop} skips samples: give at most the kernel, {self.kernel}"
            )
        if not FEWEST_STEPS <= self.steps <= MOST_STEPS:
            raise SimtlError(
                f"a window of {self.window} s has {max(self.steps, 0)} steps: change window, hop "
                f"or pool to give {FEWEST_STEPS} to {MOST_STEPS}"
            )
        gigabytes = 4e-9 * self.batch_size * self.steps * self.pool * self.kernel
        if gigabytes > MOST_FRAME_GIGABYTES:
            raise SimtlError(
                f"a batch's frames would take {gigabytes:.0f} GB, and the limit is "
                f"{MOST_FRAME_GIGABYTES}: give a longer hop, or a smaller batch_size or window"
            )

    @property
    def samples(self) -> int:
        """In one window."""
        return round(self.window * self.sample_rate)

    @property
    def steps(self) -> int:
        """In one window, as the back end sees it."""
        return ((self.samples - self.kernel) // self.hop + 1) // self.pool

    @property
    def learning_rate(self) -> float:
        return self.lr or (0.01 if self.back_end == "cnn" else 0.003)

    def channels(self, published: int) -> int:
        """A layer's size at this width, in the eights that vector instructions take."""
        return 8 * max(1, round(published * self.width / 8))
