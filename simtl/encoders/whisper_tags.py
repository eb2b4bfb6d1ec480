"""AudioSet scores from Whisper's encoder, through a head of our own."""

from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.audio.mel import SpecAugment
from simtl.encoders.base import HEARD_AUDIOCAPS
from simtl.encoders.tags import BUILT_IN, CLASSES, amplify_quiet, load_head, share_speech
from simtl.encoders.weights import fingerprint
from simtl.encoders.whisper import Whisper
from simtl.errors import SimtlError

HEAD = BUILT_IN / "builtin-whisper/head.safetensors"
FEATURES = 8 * 512
POOLED = 24  # Whisper's frames in one of ours: 0.48 s, as with YAMNet


class WhisperStatistics(Whisper):
    """What the head reads. The last layer alone has forgotten much of what is not speech."""

    window_seconds, spare_seconds = 10.0, 2.0  # the head learned from clips of up to 10 s

    def __init__(self, weights: str | None = None) -> None:
        super().__init__("base", weights)
        self.width, self.widths = 8 * self.width, ()
        self.network.add_module("layer_norm", nn.Identity())

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        """(batch, frames / 24, 8 x width): each block's mean, and the first and third's spread."""
        statistics = []
        for number, x in enumerate(islice(self.layers(waves, augment), 1, None)):
            size = 1, max(1, round(x.shape[1] / POOLED))
            image = x.float()[:, None].permute(0, 3, 1, 2)  # one row, channels last
            statistics.append(mean := F.adaptive_avg_pool2d(image, size))
            if number in (0, 2):
                variance = F.adaptive_avg_pool2d(image.square(), size) - mean.square()
                statistics.append(variance.relu().sqrt())  # at 0, clamp's gradient is infinite
        return torch.cat(statistics, 1)[:, :, 0].mT


class Head(nn.Module):
    def __init__(self, width: int = 512) -> None:
        super().__init__()
        self.input, self.context = nn.Linear(FEATURES, width), nn.Linear(3 * width, width)
        self.classes, self.voices = nn.Linear(width, CLASSES), nn.Linear(width, 3)

    def forward(self, statistics: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, frames, FEATURES) -> each frame's logits of the classes, and of the voices."""
        x = F.gelu(self.input(statistics))
        around = (F.avg_pool1d(x.mT, n, 1, n // 2, count_include_pad=False).mT for n in (3, 7))
        x = x + F.gelu(self.context(torch.cat([x, *around], 2)))
        return self.classes(x), self.voices(x)


class WhisperTags(WhisperStatistics):
    """`weights` is a copy of openai/whisper-base."""

    caveats = frozenset({HEARD_AUDIOCAPS})  # through YAMNet, which the head learned from

    def __init__(self, weights: str | None = None) -> None:
        super().__init__(weights)
        if self.width != FEATURES:
            raise SimtlError(f"{weights} is another size of Whisper: give a copy of whisper-base")
        with torch.device("meta"):
            self.head = Head()
        head = {"head": load_head(self.head, HEAD)}
        self.width, self.fingerprint = CLASSES, fingerprint("whisper-tags", self.fingerprint, head)

    def forward(self, waves: Tensor, augment: SpecAugment) -> Tensor:
        classes, voices = self.head(super().forward(amplify_quiet(waves), augment))
        return share_speech(classes.float().sigmoid(), voices.float())
