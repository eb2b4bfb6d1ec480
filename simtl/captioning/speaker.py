"""From a frozen encoder's frames to sentences."""

from collections.abc import Sequence

import torch

from simtl.checkpoint import Checkpoint, DecodingConfig
from simtl.decoding import beam_search
from simtl.encoders import Frames, resample_steps
from simtl.errors import SimtlError
from simtl.hardware import Hardware
from simtl.model import Inference

ROWS_AT_ONCE = {"cpu": 128, "cuda": 1024}  # clips times beams


class Speaker:
    """Keeps packed copies of the weights, so training makes a new one for each validation."""

    def __init__(
        self, checkpoint: Checkpoint, hardware: Hardware, decoding: DecodingConfig | None = None
    ) -> None:
        self.model, self.vocabulary = checkpoint.model.to(hardware.device), checkpoint.vocabulary
        self.decoding = decoding or checkpoint.config.decoding
        self.device, self.run = hardware.device, Inference(hardware.dtype)
        self.batch_size = ROWS_AT_ONCE[hardware.device.type] // self.decoding.beams

    def describe(self, clips: Sequence[Frames]) -> list[list[tuple[str, float]]]:
        """For up to `batch_size` clips, each one's captions and their scores, best first."""
        if not clips:
            return []
        steps = self.model.config.steps
        audio = torch.stack([resample_steps(clip.values, steps) for clip in clips]).to(self.device)
        found = beam_search(self.model, audio, self.vocabulary, self.decoding, self.run)
        if not all(found):
            raise SimtlError("the model gives no caption any probability: its weights are damaged")
        return [[(self.vocabulary.decode(h.tokens), h.score) for h in clip] for clip in found]
