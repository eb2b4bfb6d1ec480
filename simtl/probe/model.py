"""A trained classifier, and its folder. Nothing in it is a pickle."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError

from simtl.audio import Samples, half_overlap_spans, prepare_samples
from simtl.audio.clips import read_clip
from simtl.checkpoint.weights import read_weights, save_weights
from simtl.data.seen import SEEN_FILES, Seen
from simtl.encoders import AudioEncoder, FeatureCache, Frames, reopen_encoder
from simtl.errors import SimtlError
from simtl.files import expand, protect, save_text
from simtl.hardware import Hardware, choose_hardware
from simtl.manifest import Clip
from simtl.metrics.measure import Floats
from simtl.probe.features import LogMelFeatures
from simtl.probe.fitting import Weights
from simtl.probe.methods import (
    Windows,
    assemble_net,
    build_head,
    head_posteriors,
    load_features,
    net_windows,
)
from simtl.probe.nets import Net, NetSettings
from simtl.probe.recipes import Recipe
from simtl.probe.settings import ProbeSettings
from simtl.probe.windows import cut, decide, duration, join_windows

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "probe.json", "model.safetensors"
MODEL_FILES = (CONFIG, WEIGHTS, *SEEN_FILES)
Named = (str, os.PathLike, Clip)
Source = str | os.PathLike[str] | Clip | np.ndarray  # an array is at the model's sample rate


@dataclass(eq=False)
class ProbeModel:
    recipe: Recipe
    settings: ProbeSettings
    classes: list[str]
    multi_label: bool
    prior: Floats  # the classes' frequencies that the posteriors assume
    weights: Weights = field(repr=False)
    seen: Seen = field(repr=False)
    history: dict[str, Any]  # the training data, and this method's held-out scores
    encoder: AudioEncoder | None = field(repr=False)  # None for a network
    hardware: Hardware
    cached: bool = True  # whether files' features are kept in the feature cache

    @property
    def sample_rate(self) -> int:
        return self.encoder.sample_rate if self.encoder else self.net.settings.sample_rate

    @property
    def reader(self) -> AudioEncoder:
        """What says which file a clip is read from. For a network, that is its audio."""
        return self.encoder or LogMelFeatures(self.settings.mel)

    @property
    def window(self) -> float | None:
        """The seconds that it takes at once, or None for a whole clip."""
        return self.recipe.net.window if self.recipe.net else self.settings.window

    @cached_property
    def net(self) -> Net:
        if self.recipe.net is None:
            raise SimtlError(f"the method {self.recipe.name} has no network")
        return assemble_net(self.recipe.net, len(self.classes), self.weights, self.hardware)

    def predict(self, sources: Sequence[Source]) -> Floats:
        """Posteriors: (clips, classes)."""
        if isinstance(sources, Named) or getattr(sources, "ndim", None) == 1:
            raise SimtlError("predict takes a list of clips: put a single clip in brackets")
        if self.encoder and self.cached:  # in one go, so that decoding runs ahead
            FeatureCache(self.encoder).fill([_clip(s) for s in sources if isinstance(s, Named)])
        windows = (self.windows(source).posteriors for source in sources)
        joined = [join_windows(one, self.settings.join, self.multi_label) for one in windows]
        return np.reshape(joined, (-1, len(self.classes)))

    def label(self, source: Source) -> list[str]:
        """The likeliest class or, with several labels, those that are present."""
        return [name for name, _ in self.named(self.predict([source])[0])]

    def named(self, posteriors: Floats | list[float]) -> list[tuple[str, float]]:
        """(classes,) -> the classes that it names, likeliest first, with their probabilities."""
        columns = np.flatnonzero(decide(np.array([posteriors]), self.multi_label))
        pairs = [(self.classes[column], float(posteriors[column])) for column in columns]
        return sorted(pairs, key=lambda pair: -pair[1])

    def sliding(self, window: float | None = None, join: str | None = None) -> Self:
        """This model with windows of another length in seconds, or joined in another way."""
        if self.recipe.net and window not in (None, self.window):
            raise SimtlError(f"this network takes {self.window:g} s at once: leave out the window")
        window = self.settings.window if window is None else window
        settings = replace(self.settings, window=window, join=join or self.settings.join)
        return replace(self, settings=settings)

    def windows(self, source: Source) -> Windows:
        """Each sliding window's posteriors and times."""
        if self.encoder is None:
            return net_windows(self.net, self._samples(source), self.multi_label)
        frames = self._frames(self.encoder, source)
        spans = half_overlap_spans(duration(frames), self.settings.window)
        head = build_head(self.recipe, self.settings)
        examples = [head.example(window) for window in cut(frames, spans)]
        return Windows(head_posteriors(head, self.weights, examples, self.multi_label), spans)

    def check(self) -> None:
        """Raise ValueError, or what torch does, unless the weights fit the features and classes."""
        if self.encoder is None:
            posteriors = self.windows(np.zeros(self.sample_rate, np.float32)).posteriors
        else:
            head = build_head(self.recipe, self.settings)
            example = head.example(torch.zeros(2, self.encoder.width))
            posteriors = head_posteriors(head, self.weights, [example], self.multi_label)
        if not posteriors.shape[1] == len(self.classes) == len(self.prior):
            raise ValueError("the weights are for other classes")
        if not np.isfinite([*posteriors.ravel(), *self.prior]).all():
            raise ValueError("some weights are not numbers")

    def uses(self, clips: Sequence[Clip]) -> list[str | None]:
        """For each clip, "train" if this model learned from its audio, under any name."""
        return self.seen.uses(self.reader, clips)

    def _frames(self, encoder: AudioEncoder, source: Source) -> Frames:
        if self.cached and isinstance(source, Named):
            return FeatureCache(encoder).get(_clip(source))
        return encoder.encode(self._samples(source))

    def _samples(self, source: Source) -> Samples:
        if not isinstance(source, Named):
            return prepare_samples(source, self.sample_rate, self.sample_rate)
        clip = _clip(source)
        return self.encoder.read(clip) if self.encoder else read_clip(clip, self.sample_rate)

    def config(self) -> dict[str, Any]:
        """What probe.json holds."""
        return {
            "format_version": FORMAT_VERSION,
            "recipe": asdict(self.recipe),
            "encoder_fingerprint": self.encoder and self.encoder.fingerprint,
            "settings": asdict(self.settings),
            "classes": self.classes,
            "multi_label": self.multi_label,
            "prior": self.prior.tolist(),
            "history": self.history,
        }

    def save(self, folder: Path) -> None:
        save_weights(self.weights, folder / WEIGHTS)
        self.seen.save(folder)
        save_text(folder / CONFIG, json.dumps(self.config(), indent=2) + "\n")


def _clip(source: str | os.PathLike[str] | Clip) -> Clip:
    return source if isinstance(source, Clip) else Clip(expand(source))


def is_probe(folder: str | os.PathLike[str]) -> bool:
    return (expand(folder) / CONFIG).is_file()


def load_probe(
    folder: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    encoder_weights: str | None = None,
) -> ProbeModel:
    """Open the model that `simtl probe -o DIR` left in DIR/model.

    `encoder_weights` says where its frozen encoder's weights now lie.
    """
    folder, hardware = expand(folder), choose_hardware(device, precision)
    if not is_probe(folder):
        inner = folder / "model"
        fix = inner if is_probe(inner) else "DIR/model of `simtl probe -o DIR`"
        raise SimtlError(f"there is no {CONFIG} in {folder}: give {fix}")
    protect(folder / name for name in MODEL_FILES)
    try:
        model = _read(folder, hardware, encoder_weights)
        model.check()
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, SafetensorError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise SimtlError(f"{folder} is incomplete or damaged ({cause}): copy it again") from error
    return model


def _read(folder: Path, hardware: Hardware, encoder_weights: str | None) -> ProbeModel:
    config = json.loads((folder / CONFIG).read_bytes())
    if config["format_version"] > FORMAT_VERSION:
        raise SimtlError(f"{folder} was written by a newer simtl: upgrade this one")
    saved, settings = config["recipe"], ProbeSettings.from_dict(config["settings"])
    net = saved["net"] and NetSettings(**saved["net"])
    weights = encoder_weights or saved["encoder_weights"]
    recipe = Recipe(saved["features"], saved["head"], weights, net, saved.get("layer"))
    opening, known = (
        partial(load_features, recipe, settings, hardware),
        config["encoder_fingerprint"],
    )
    encoder = None if net else reopen_encoder(opening, known, folder, recipe.encoder_weights)
    return ProbeModel(
        recipe,
        settings,
        [str(name) for name in config["classes"]],
        config["multi_label"],
        np.array(config["prior"], float),
        read_weights(folder / WEIGHTS),
        Seen.load(folder),
        config["history"],
        encoder,
        hardware,
    )
