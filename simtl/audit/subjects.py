"""Captioners and probes, behind the few things that an audit asks of a model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from simtl.audio import Samples
from simtl.data.seen import Seen
from simtl.files import expand
from simtl.manifest import Clip
from simtl.metrics import evaluate
from simtl.metrics.measure import Floats, Measure, mean_of
from simtl.progress import track

if TYPE_CHECKING:
    from simtl.captioning import Captioner
    from simtl.probe import ProbeModel


class Subject(Protocol):
    """An output is whatever the model gives for one clip."""

    @property
    def metric(self) -> str: ...

    @property
    def sample_rate(self) -> int: ...

    @property
    def seen(self) -> Seen: ...

    def reference(self, clip: Clip) -> str:
        """What the model should say; empty if the clip cannot be scored."""

    def uses(self, clips: Sequence[Clip]) -> list[str | None]:
        """For each clip, "train" if it learned from it, "val" if it was chosen by it, or None."""

    def predict_files(self, clips: Sequence[Clip]) -> list[Any]: ...

    def predict(self, waves: Sequence[Samples]) -> list[Any]: ...

    def score(self, outputs: Sequence[Any], clips: Sequence[Clip]) -> Measure: ...

    def clip_scores(self, outputs: Sequence[Any], clips: Sequence[Clip]) -> Floats:
        """How well each clip went, finely enough to rank changes by."""

    def describe(self, output: Any) -> str: ...


@dataclass(frozen=True)
class CaptionerSubject:
    model: "Captioner"
    metric = "CIDEr-D"

    @property
    def sample_rate(self) -> int:
        return self.model.encoder.sample_rate

    @property
    def seen(self) -> Seen:
        return reduce(or_, (checkpoint.seen for checkpoint in self.model.checkpoints))

    def reference(self, clip: Clip) -> str:
        return clip.captions[0] if clip.captions else ""

    def uses(self, clips: Sequence[Clip]) -> list[str | None]:
        return self.seen.uses(self.model.encoder, clips)

    def predict_files(self, clips: Sequence[Clip]) -> list[str]:
        from simtl.encoders import FeatureCache
        from simtl.evaluation.testing import caption_cached

        cache = FeatureCache(self.model.encoder)
        return caption_cached(self.model.generator, cache, track(clips, "Captioning"))

    def predict(self, waves: Sequence[Samples]) -> list[str]:
        # As for files, the model itself answers, even where `caption` would say "silence".
        frames = self.model.features(waves, self.sample_rate)
        return [ranked[0][0] for ranked in self.model.generator.generate(frames)]

    def score(self, outputs: Sequence[str], clips: Sequence[Clip]) -> Measure:
        return evaluate(outputs, [clip.captions for clip in clips], ["cider_d"]).measures["cider_d"]

    def clip_scores(self, outputs: Sequence[str], clips: Sequence[Clip]) -> Floats:
        return self.score(outputs, clips).per_clip

    def describe(self, output: str) -> str:
        return output


@dataclass(frozen=True)
class ProbeSubject:
    model: "ProbeModel"

    @property
    def metric(self) -> str:
        return "label-ranking precision" if self.model.multi_label else "accuracy"

    @property
    def sample_rate(self) -> int:
        return self.model.sample_rate

    @property
    def seen(self) -> Seen:
        return self.model.seen

    def reference(self, clip: Clip) -> str:
        return ", ".join(label for label in clip.labels if label in self.model.classes)

    def uses(self, clips: Sequence[Clip]) -> list[str | None]:
        return self.model.uses(clips)

    def predict_files(self, clips: Sequence[Clip]) -> list[Floats]:
        return list(self.model.predict(clips))

    def predict(self, waves: Sequence[Samples]) -> list[Floats]:
        return list(self.model.predict(waves))

    def truth(self, clips: Sequence[Clip]) -> Floats:
        return np.array([[name in c.labels for name in self.model.classes] for c in clips], float)

    def score(self, outputs: Sequence[Floats], clips: Sequence[Clip]) -> Measure:
        order = np.argsort(-np.array(outputs), axis=1, kind="stable")
        right = np.take_along_axis(self.truth(clips), order, axis=1)  # likeliest class first
        if not self.model.multi_label:
            return mean_of(right[:, 0])
        precision = right.cumsum(axis=1) / np.arange(1, right.shape[1] + 1)
        return mean_of((precision * right).sum(axis=1) / right.sum(axis=1))

    def clip_scores(self, outputs: Sequence[Floats], clips: Sequence[Clip]) -> Floats:
        """The posterior of the true class."""
        return np.asarray(np.average(outputs, axis=1, weights=self.truth(clips)))

    def describe(self, output: Floats) -> str:
        return f"{self.model.classes[output.argmax()]} ({output.max():.0%})"


def open_subject(model: Any, **options: Any) -> Subject:
    """From a folder, or from a model that is already loaded."""
    from simtl.captioning import Captioner, load
    from simtl.probe import is_probe, load_probe

    if isinstance(model, str | os.PathLike):
        folder = expand(model)
        probed = is_probe(folder) or is_probe(folder / "model")  # whose refusal names the fix
        model = load_probe(folder, **options) if probed else load(model, **options)
    return CaptionerSubject(model) if isinstance(model, Captioner) else ProbeSubject(model)
