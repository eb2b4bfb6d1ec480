"""One run of a study: trained, measured, and kept so that it is not done again."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from simtl.errors import SimtlError
from simtl.evaluation.retrieval import embed_clips
from simtl.evaluation.testing import score_clips
from simtl.files import expand, save_text
from simtl.files.digests import file_digests
from simtl.manifest.shards import find_shards
from simtl.settings import flatten
from simtl.training.run import train
from simtl.training.run_folder import RunFolder
from simtl.training.settings import DATASETS, Settings


@dataclass(frozen=True)
class Outcome:
    manifests: list[str]  # their digests
    clips: list[str]
    captions: list[str]
    references: list[list[str]]
    listed: int
    notes: list[str]
    gap: dict[str, float]  # these two are empty without a text branch
    points: dict[str, list[list[float]]]  # "audio" and "text", on the plane of most variance
    settings: dict[str, Any] = field(default_factory=dict)  # those that decided the captions
    model: str | None = None  # its checksum
    warnings: list[str] = field(default_factory=list)

    def lacks_clips(self, settings: Settings) -> bool:
        return len(self.clips) < self.listed and not settings.data.partial


def saved_outcome(settings: Settings, split: str) -> Outcome | None:
    """None if the run has work to do. A run with other settings in its folder is an error."""
    folder = RunFolder(settings)
    folder.check()
    if not (folder.finished and _file(settings, split).exists()):
        return None
    saved, deciding = json.loads(_file(settings, split).read_bytes()), _deciding(settings)
    outcome = Outcome(**{"warnings": saved["notes"]} | saved)  # 0.3.0 kept them together
    # A setting that is newer than the outcome had its default.
    then = Settings().flat() | flatten(outcome.settings) if outcome.settings else {}
    same = all(then.get(name) == value for name, value in flatten(deciding).items())
    return outcome if same and outcome.manifests == _manifests(settings) else None


def run_and_measure(settings: Settings, split: str) -> None:
    result = train(replace(settings, score_test=False))
    clips = [clip for clip in result.held_out if clip.split == split and clip.captions]
    if not clips:
        raise SimtlError(f"the data has no {split} clips with captions: choose another --split")
    report = score_clips(result.captioner, clips, ["cider_d"])
    gap: dict[str, float] = {}
    points = {}
    if result.captioner.config.text_encoder:
        embeddings = embed_clips(result.captioner, report.clips)
        gap = embeddings.recall() | {"centroid_distance": embeddings.centroid_distance()}
        points = embeddings.projected()
    outcome = Outcome(
        _manifests(settings),
        [clip.name for clip in report.clips],
        report.captions,
        [list(clip.captions) for clip in report.clips],
        report.listed,
        report.notes + [f"left out: {error}" for error in report.errors],
        gap,
        points,
        _deciding(settings),
        report.scores.model,
        report.scores.warnings,
    )
    report.save_predictions(expand(settings.out) / f"predictions-{split}.csv")
    save_text(_file(settings, split), json.dumps(asdict(outcome)))


def _deciding(settings: Settings) -> dict[str, Any]:
    """What may differ from a finished run's settings: it may be extended, or decoded otherwise."""
    names = ("train.epochs", "train.patience", "scst.epochs", "train.min_tokens_quantile")
    return {name: settings.flat()[name] for name in names} | {"decoding": asdict(settings.decoding)}


def _manifests(settings: Settings) -> list[str]:
    extra = (name for name in settings.data.extra if name not in DATASETS)
    names = filter(None, [settings.data.manifest, *extra])
    files = [file for path in map(expand, names) for file in find_shards(path) or [path]]
    return [str(digest) for digest in file_digests(files)]


def _file(settings: Settings, split: str) -> Path:
    return expand(settings.out) / f"outcome-{split}.json"
