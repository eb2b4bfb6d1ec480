"""Several encoders as one, whose frames are theirs side by side."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from simtl.audio.samples import resample
from simtl.encoders.base import AudioEncoder
from simtl.encoders.frames import Frames, Window
from simtl.encoders.weights import fingerprint
from simtl.errors import SimtlError


class Fused(AudioEncoder):
    """Each part hears its own sample rate, in its own windows. Frames follow the densest part's."""

    batchable = True  # each part batches only if it can

    def __init__(self, parts: Sequence[AudioEncoder]) -> None:
        super().__init__()
        if deaf := [part.name for part in parts if not part.reads_audio]:
            raise SimtlError(
                f"the encoder '{deaf[0]}' reads no audio, so it cannot be fused: "
                "use it alone, or save all the features side by side for the encoder npy"
            )
        self.members = nn.ModuleList(parts)
        self.name = f"[{','.join(part.name for part in parts)}]"
        self.fingerprint = fingerprint("fused", " ".join(part.fingerprint for part in parts))
        self.width = sum(part.width for part in parts)
        self.sample_rate = max(part.sample_rate for part in parts)
        self.window_seconds = max(part.window_seconds for part in parts)
        self.spare_seconds = min(part.spare_seconds for part in parts)
        self.caveats = frozenset().union(*(part.caveats for part in parts))
        self.augments = any(part.augments for part in parts)

    @property
    def parts(self) -> list[AudioEncoder]:
        return [part for part in self.members if isinstance(part, AudioEncoder)]

    @property
    def layer_widths(self) -> tuple[int, ...]:
        return tuple(width for part in self.parts for width in part.layer_widths)

    @property
    def lora_targets(self) -> list[str]:
        numbered = enumerate(self.parts)
        return [f"members.{n}.{name}" for n, part in numbered for name in part.lora_targets]

    def prepare(self) -> None:
        for part in self.parts:
            if not part.accelerated:
                part.prepare()

    def forward_windows(self, batch: Sequence[Window]) -> list[Tensor]:
        seeds, by_part = [window.augment.seed for window in batch], []
        for part in self.parts:
            rates = self.sample_rate, part.sample_rate
            clips = [np.concatenate([*resample([w.wave.numpy()], *rates)]) for w in batch]
            by_part.append(part.forward_clips(clips, seeds))
        joined = []
        for window, *frames in zip(batch, *by_part, strict=True):
            count = max(len(each.times) for each in frames)
            times = (torch.arange(count) + 0.5) * len(window.wave) / self.sample_rate / count
            joined.append(torch.cat([at_times(each, times) for each in frames], 1))
        return joined


def at_times(frames: Frames, times: Tensor) -> Tensor:
    """(times, width), interpolated linearly. Before the first frame and after the last, those."""
    places = torch.from_numpy(np.interp(times, frames.times, np.arange(len(frames.times))))
    places = places.to(frames.values.device, torch.float32)
    before, after = frames.values[places.floor().long()], frames.values[places.ceil().long()]
    return before.lerp(after, places.frac()[:, None])
