"""Whisper's encoder, run on the clip's true length instead of a padded 30 s.

A head of our own turns its layers into AudioSet scores.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simtl.audio.mel import LogMel, SpecAugment
from simtl.encoders.base import HEARD_AUDIOCAPS
from simtl.encoders.hub import WEIGHT_FILES, model_file, read_hub_config
from simtl.encoders.layers import LayeredEncoder
from simtl.encoders.tags import BUILT_IN, CLASSES, amplify_quiet, load_head, share_speech
from simtl.encoders.weights import (
    RANDOM,
    fingerprint,
    load_random,
    load_weights,
    read_tensors,
    under,
)
from simtl.errors import SimtlError
from simtl.hardware import AveragePool

SIZES = {"tiny": (384, 4, 6), "base": (512, 6, 8), "small": (768, 12, 12)}  # width, blocks, heads
CONFIG_KEYS = ("d_model", "encoder_layers", "encoder_attention_heads", "num_mel_bins")
POSITIONS = 1500  # 30 s at 50 a second

HEAD = BUILT_IN / "builtin-whisper/head.safetensors"
FEATURES = 8 * 512
POOLED = 24  # Whisper's frames in one of ours: 0.48 s, as with YAMNet


class Whisper(LayeredEncoder):
    """Its layers are the convolutions' output and each block's. The last is normalised."""

    sample_rate = 16_000
    batchable = packable = True
    spare_seconds = 0.0  # there are no positions beyond 30 s

    def __init__(self, size: str, weights: str | None = None) -> None:
        super().__init__()
        source = weights or f"openai/whisper-{size}"
        config = {} if weights == RANDOM else read_hub_config(source, "whisper")
        self.width, blocks, heads, bands = map(config.get, CONFIG_KEYS, (*SIZES[size], 80))
        self.widths = (self.width,) * (blocks + 1)
        self.mel = LogMel(self.sample_rate, fft=400, hop=160, bands=bands, lowest=0, highest=8000)
        with torch.device("meta"):
            self.network = Network(bands, self.width, blocks, heads)
        if weights == RANDOM:
            self.fingerprint = load_random(self.network, "whisper")
        else:
            path = model_file(source, *WEIGHT_FILES)
            tensors = read_tensors(path)
            tensors = under("model.encoder.", tensors) or under("encoder.", tensors)
            self.fingerprint = load_weights(self.network, tensors, path, "whisper")

    def layers(self, waves: Tensor, augment: SpecAugment) -> Iterator[Tensor]:
        decibels = self.mel(waves)[:, :-1]
        mel = decibels.maximum(decibels.amax((1, 2), keepdim=True) - 80) / 40 + 1
        yield from self.network(augment.with_means(mel))


class Network(nn.Module):
    def __init__(self, bands: int, width: int, blocks: int, heads: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(bands, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding.from_pretrained(torch.empty(POSITIONS, width))
        self.layers = nn.ModuleList(Block(width, heads) for _ in range(blocks))
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, mel: Tensor) -> Iterator[Tensor]:
        x = F.gelu(self.conv2(F.gelu(self.conv1(mel.mT)))).mT  # (batch, frames / 2, width)
        x = x.contiguous() + self.embed_positions.weight[: x.shape[1]]
        for block in self.layers:
            yield x
            x = block(x)
        yield self.layer_norm(x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        names = ("q_proj", "k_proj", "v_proj", "out_proj")
        self.self_attn = nn.ModuleDict(
            {name: nn.Linear(width, width, bias=name != "k_proj") for name in names}
        )
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        *inward, outward = self.self_attn.values()
        normed = self.self_attn_layer_norm(x)
        q, k, v = (each(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in inward)
        x = x.add(outward(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)))
        return x.add(self.fc2(F.gelu(self.fc1(self.final_layer_norm(x)))))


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
            pool = AveragePool((1, max(1, round(x.shape[1] / POOLED))))
            image = x.float()[:, None].permute(0, 3, 1, 2)  # one row, channels last
            statistics.append(mean := pool(image))
            if number in (0, 2):
                variance = pool(image.square()) - mean.square()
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


tiny, base, small = (partial(Whisper, size) for size in SIZES)
