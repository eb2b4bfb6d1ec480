"""What the taggers share: a score from 0 to 1 for each of AudioSet's classes, in its order."""

import hashlib
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load
from torch import Tensor, nn

BUILT_IN = Path(__file__).parents[1] / "checkpoints"
CLASSES = 527
SPEECH, MALE_SPEECH, FEMALE_SPEECH, CHILD_SPEECH = 0, 1, 2, 3
QUIETEST, MOST_GAIN = 0.01, 30.0  # -40 dB, and 30 dB


def amplify_quiet(waves: Tensor, rate: int = 16_000) -> Tensor:
    """(batch, samples), amplified where even the loudest 0.1 s is one that taggers call silence."""
    power = F.avg_pool1d(waves.square(), min(rate // 10, waves.shape[1])).amax(1, keepdim=True)
    return waves * (QUIETEST * power.rsqrt()).clamp(1, MOST_GAIN)


def share_speech(scores: Tensor, voices: Tensor) -> Tensor:
    """Score male and female speech, given the logits (..., 3) of a man, a woman and a child."""
    adults = scores[..., SPEECH, None] * voices.softmax(-1)[..., :2]
    return torch.cat([scores[..., :MALE_SPEECH], adults, scores[..., FEMALE_SPEECH + 1 :]], -1)


def load_head(head: nn.Module, path: Path) -> str:
    """Load weights of our own, and return their digest."""
    content = path.read_bytes()
    tensors = {name: tensor.float() for name, tensor in load(content).items()}
    head.requires_grad_(False).load_state_dict(tensors, assign=True)
    return hashlib.sha256(content).hexdigest()
