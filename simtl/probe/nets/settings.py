"""Everything that decides a network and its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simtl.configs import read_yaml
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.probe.settings import parse_overrides
from simtl.settings import Checked, InvalidSetting, setting

FRONT_ENDS = ("mel", "sinc", "orthsinc")
BACK_ENDS = ("cnn", "lenet", "alexnet", "vgg", "mobilenetv3", "seresnext", "aasist")
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("experiments/*.yaml"))}
FEWEST_STEPS, MOST_STEPS = 8, 20_000
MOST_FRAME_GIGABYTES = 8  # of a batch; the OrthSincNet paper's takes 0.18


@dataclass(unsafe_hash=True)
class NetSettings(Checked):
    """The defaults are a small CNN on log-mel."""

    front_end: str = setting("mel", "From samples to band energies.", choices=FRONT_ENDS)
    back_end: str = setting("cnn", "From band energies to classes.", choices=BACK_ENDS)
    sample_rate: int = setting(16_000, "In hertz.", 1000, 192_000)
    window: float = setting(2.0, "Seconds that the network takes at once.", 0.01, 60)
    kernel: int = setting(512, "Samples in a filter, or in the mel bank's FFT.", 16, 16_384)
    hop: int = setting(256, "Samples between frames.", 1, 16_384)
    pool: int = setting(1, "Frames whose power is averaged into one step.", 1, 1024)
    filters: int = setting(40, "The number of bands.", 8, 512)
    width: float = setting(0.125, "The share of the back end's published channels.", 0.05, 2)

    epochs: int = setting(60, "Each takes one random window from every clip.", 1, 100_000)
    batch_size: int = setting(16, "Windows in a step.", 2, 4096)
    optimiser: str = setting("adam", "AdamW, or SGD with momentum.", choices=["adam", "sgd"])
    lr: float | None = setting(None, "By default, 0.01 for cnn and otherwise 0.003.", 1e-8, 10)
    schedule: str = setting("cosine", "Or a tenth every ten epochs.", choices=["cosine", "tenths"])
    front_lr_share: float = setting(0.02, "The filters' learning rate, as a share of lr.", 0, 1000)
    weight_decay: float = setting(0.0, "Of the back end.", 0, 1)
    noise: float = setting(0.0, "Gaussian noise, up to this share of a window's RMS.", 0, 10)
    spec_augment: bool = setting(True, "Mask stripes of the band energies in training.")
    penalty: float = setting(0.1, "The weight of orthsinc's orthogonality penalty.", 0, 1000)
    seed: int = setting(0, "For the weights, windows and noise.", 0, 2**32 - 1)

    def check(self) -> None:
        super().check()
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


def read_experiment(name: str | Path | None, overrides: Sequence[str] = ()) -> NetSettings:
    """A shipped experiment, a file, or with None the defaults; then `key=value` overrides."""
    saved, changes = {} if name is None else _load(name), parse_overrides(overrides)
    try:
        return NetSettings.from_dict(saved | changes)
    except InvalidSetting as error:
        source = " ".join(filter(None, [str(name or ""), *overrides]))
        raise InvalidSetting(f"{source}: {error}") from None


def _load(name: str | Path) -> dict[str, Any]:
    path = SHIPPED.get(str(name)) or expand(name)
    if not path.is_file():
        raise SimtlError(f"no experiment '{name}': give a YAML file, or {' or '.join(SHIPPED)}")
    return read_yaml(path)
