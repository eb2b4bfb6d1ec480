"""Each method trained and scored on each round of a task, and the best one kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from simtl.data.seen import Seen
from simtl.encoders import AudioEncoder
from simtl.errors import SimtlError
from simtl.hardware import Hardware, choose_hardware
from simtl.metrics.measure import Floats
from simtl.probe.features import LogMelFeatures
from simtl.probe.fitting import Weights
from simtl.probe.methods import (
    FrozenMethod,
    NetMethod,
    assemble_net,
    blank_net,
    build_head,
    load_features,
)
from simtl.probe.model import ProbeModel
from simtl.probe.nets import Net, filter_correlation
from simtl.probe.recipes import BASELINES, TENSOR_HEADS, Recipe
from simtl.probe.scores import Scores, score
from simtl.probe.settings import ProbeSettings
from simtl.probe.task import Task
from simtl.probe.windows import decide, join_windows
from simtl.progress import note, track


@dataclass(frozen=True, eq=False)
class Outcome:
    recipe: Recipe
    posteriors: Floats  # held out, in the order of `Task.scored`
    scores: Scores
    by_round: dict[str, list[float]]  # accuracy; a tensor's rank; a network's filter_correlation
    weights: Weights  # of the last round
    vectors: Tensor | None  # (clips, width)


class Comparison:
    """The baselines come first, whatever else is asked for."""

    def __init__(
        self,
        task: Task,
        recipes: Sequence[Recipe] = (),
        settings: ProbeSettings | None = None,
        hardware: Hardware | None = None,
    ) -> None:
        self.task, self.asked = task, list(recipes) or list(BASELINES)
        self.settings, self.hardware = settings or ProbeSettings(), hardware or choose_hardware()
        self._encoders: dict[tuple[object, ...], AudioEncoder] = {}
        every = list(dict.fromkeys([*BASELINES, *recipes]))
        if len({recipe.name for recipe in every}) < len(every):
            raise SimtlError("two of the methods have one name: compare them in separate runs")
        if task.labels.multi_label and any(recipe.head in TENSOR_HEADS for recipe in every):
            several = next(clip.name for clip in task.clips if len(clip.labels) > 1)
            raise SimtlError(
                f"the tensor classifier names one class, but {several} has several: leave it out"
            )
        for recipe in every:  # missing weights or a bad network must not show only after an hour
            self._encoder(recipe)
            if recipe.net:
                blank_net(recipe.net, len(task.classes))
        self.outcomes = {recipe.name: self._run(recipe) for recipe in every}

    @property
    def best(self) -> Outcome:
        """Of those asked for: by mAP with several labels, otherwise by macro-F1."""
        metric = "map" if self.task.labels.multi_label else "macro_f1"
        outcomes = (self.outcomes[recipe.name] for recipe in self.asked)
        return max(outcomes, key=lambda outcome: outcome.scores.values[metric])

    def model(self, name: str | None = None) -> ProbeModel:
        """After one round, that round's model. After several, one trained on all their clips."""
        outcome, task = self.outcomes[name] if name else self.best, self.task
        recipe, rows, weights = outcome.recipe, task.rounds[0].train, outcome.weights
        if len(task.rounds) > 1:
            rows = np.arange(len(task.clips))
            weights = self._method(recipe).fit(rows, task.labels)
        encoder, clips = self._encoder(recipe), [task.clips[row] for row in rows]
        balanced = self.settings.class_weights or recipe.head in TENSOR_HEADS
        return ProbeModel(
            recipe,
            self.settings,
            task.classes,
            task.labels.multi_label,
            task.labels.take(rows).prior(balanced),
            weights,
            Seen().adding(encoder or LogMelFeatures(self.settings.mel), clips),
            {"clips": len(rows), "scored_on": task.protocol, "scores": outcome.scores.values},
            encoder,
            self.hardware,
        )

    def net(self, recipe: Recipe, weights: Weights) -> Net | None:
        classes = len(self.task.classes)
        return assemble_net(recipe.net, classes, weights, self.hardware) if recipe.net else None

    def _run(self, recipe: Recipe) -> Outcome:
        method, labels = self._method(recipe), self.task.labels
        held_out = []
        by_round: dict[str, list[float]] = {}
        # A network shows a bar of its own, and two cannot be open at once.
        for round_ in self.task.rounds if recipe.net else track(self.task.rounds, recipe.name):
            weights = method.fit(round_.train, labels)
            clips = method.score(weights, round_.scored, labels)
            joined = np.array(
                [join_windows(c, self.settings.join, labels.multi_label) for c in clips]
            )
            held_out.append(joined)
            right = decide(joined, labels.multi_label) == labels.targets[round_.scored]
            facts = {"accuracy": float(right.all(1).mean())}
            if recipe.head in TENSOR_HEADS:
                facts["rank"] = weights["bases"].shape[2]
            if net := self.net(recipe, weights):
                facts["filter_correlation"] = filter_correlation(net)
                note(f"{recipe.name}, {round_.name}: accuracy {facts['accuracy']:.4f}")
            for name, value in facts.items():
                by_round.setdefault(name, []).append(value)
        posteriors = np.concatenate(held_out)
        scores = score(posteriors, labels.take(self.task.scored))
        return Outcome(recipe, posteriors, scores, by_round, weights, method.vectors())

    def _method(self, recipe: Recipe) -> FrozenMethod | NetMethod:
        clips = self.task.clips
        if recipe.net:
            return NetMethod(recipe.net, clips, self.settings.class_weights, self.hardware)
        encoder = self._encoder(recipe)
        assert encoder
        return FrozenMethod(build_head(recipe, self.settings), encoder, clips, self.settings)

    def _encoder(self, recipe: Recipe) -> AudioEncoder | None:
        key = recipe.features, recipe.encoder_weights, recipe.layer
        if not recipe.net and key not in self._encoders:
            self._encoders[key] = load_features(recipe, self.settings, self.hardware)
        return None if recipe.net else self._encoders[key]
