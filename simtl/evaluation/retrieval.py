"""How well a model's embeddings find a clip from its caption, and a caption from its clip."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from simtl.captioning import Captioner
from simtl.encoders import FeatureCache
from simtl.manifest import Clip

RECALL_AT = (1, 5, 10)


@dataclass(frozen=True)
class Embeddings:
    audio: Tensor  # (clips, width), unit vectors
    text: Tensor  # (captions, width), unit vectors
    owners: Tensor  # (captions,): each caption's row of `audio`

    def recall(self) -> dict[str, float]:
        """The share of queries with a match among the first k results. Ties count against it."""
        similarity = self.audio @ self.text.T
        own = torch.arange(len(self.audio))[:, None] == self.owners
        right = similarity.masked_fill(~own, -torch.inf)
        wrong = similarity.masked_fill(own, -torch.inf)
        recall: dict[str, float] = {}
        for name, axis in (("audio_to_text", 1), ("text_to_audio", 0)):
            ahead = (wrong >= right.amax(axis, keepdim=True)).sum(axis)
            recall |= {f"{name}_r{k}": float((ahead < k).float().mean()) for k in RECALL_AT}
        return recall

    def centroid_distance(self) -> float:
        """The modality gap."""
        return float((self.audio.mean(0) - self.text.mean(0)).norm())

    def projected(self) -> dict[str, list[list[float]]]:
        """Both modalities on their two principal axes."""
        both = torch.cat([self.audio, self.text])
        centred = both - both.mean(0)
        plane = (centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].T).tolist()
        return {"audio": plane[: len(self.audio)], "text": plane[len(self.audio) :]}


def embed_clips(captioner: Captioner, clips: Sequence[Clip]) -> Embeddings:
    """The clips, through the feature cache, and all their captions."""
    cache, generator = FeatureCache(captioner.encoder), captioner.generator
    size = generator.batch_size
    audio = [
        generator.embed([cache.get(clip).values for clip in clips[start : start + size]])
        for start in range(0, len(clips), size)
    ]
    text = captioner.embed_text(caption for clip in clips for caption in clip.captions)
    owners = torch.tensor([row for row, clip in enumerate(clips) for _ in clip.captions])
    return Embeddings(torch.cat(audio), text, owners)
