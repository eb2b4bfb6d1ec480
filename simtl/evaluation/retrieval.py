"""How well a model's embeddings find a clip from its caption, and a caption from its clip."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from simtl.captioning import Captioner
from simtl.encoders import FeatureCache
from simtl.manifest import Clip
from simtl.metrics.measure import Measure

RECALL_AT = (1, 5, 10)
DEPTH = max(RECALL_AT)  # of mAP too
QUERIES_AT_ONCE = 256


@dataclass(frozen=True)
class Embeddings:
    audio: Tensor  # (clips, width), unit vectors
    text: Tensor  # (captions, width), unit vectors
    owners: Tensor  # (captions,): each caption's row of `audio`

    def retrieval(self) -> dict[str, dict[str, Measure]]:
        """By direction: recall and mAP@10 as DCASE's baseline has them, and the hit rate.

        Recall is the share of a query's matches among the first k results, so a clip with five
        captions has an R@1 of 0.2 at most. A hit, which many papers call recall, needs only one.
        """
        clips = torch.arange(len(self.audio))
        audio, text = (self.audio, clips), (self.text, self.owners)
        return {
            "text_to_audio": _measures(*text, *audio),
            "audio_to_text": _measures(*audio, *text),
        }

    def recall(self) -> dict[str, float]:
        """The hit rates, as a study's tables have them."""
        return {
            f"{direction}_r{k}": measures[f"hit{k}"].corpus
            for direction, measures in self.retrieval().items()
            for k in RECALL_AT
        }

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


def _measures(queries: Tensor, askers: Tensor, items: Tensor, owners: Tensor) -> dict[str, Measure]:
    """An item matches a query if they belong to one clip. Each measure has a row for each clip."""
    blocks = zip(queries.split(QUERIES_AT_ONCE), askers.split(QUERIES_AT_ONCE), strict=True)
    ranks = torch.cat([_ranks(some @ items.T, clips[:, None] == owners) for some, clips in blocks])
    matches = owners.bincount()[askers]
    precision = torch.arange(1, ranks.shape[1] + 1) / ranks  # at each match
    by_query = {f"r{k}": (ranks <= k).sum(1) / matches for k in RECALL_AT}
    by_query[f"map{DEPTH}"] = (precision * (ranks <= DEPTH)).sum(1) / matches
    by_query |= {f"hit{k}": ranks[:, 0] <= k for k in RECALL_AT}

    def by_clip(values: Tensor) -> Measure:
        sums = torch.stack([askers.bincount(values.double()), askers.bincount().double()], 1)
        return Measure(sums.numpy(), lambda counts: counts[:, 0] / counts[:, 1])

    return {name: by_clip(values) for name, values in by_query.items()}


def _ranks(similarity: Tensor, is_match: Tensor) -> Tensor:
    """(queries, items) -> (queries, up to DEPTH): the best matches' ranks from 1, then infinity.

    Ties count against a match, so a model whose embeddings are all alike earns nothing.
    """
    depth = min(DEPTH, similarity.shape[1])
    right = similarity.masked_fill(~is_match, -torch.inf).topk(depth).values
    wrong = similarity.masked_fill(is_match, -torch.inf).topk(depth).values
    ranks = torch.arange(1.0, depth + 1) + (wrong[:, None] >= right[..., None]).sum(2)
    return ranks.masked_fill(~right.isfinite(), torch.inf)
