"""One run of a study: trained, measured, and kept so that it is not done again."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from simtl.captioning import Captioner
from simtl.encoders import FeatureCache
from simtl.errors import SimtlError
from simtl.evaluation.testing import score_clips
from simtl.files import expand, save_text
from simtl.files.digests import file_digests
from simtl.manifest import Clip
from simtl.training.run import train
from simtl.training.run_folder import RunFolder
from simtl.training.settings import Settings

RECALL_AT = (1, 5)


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


def saved_outcome(settings: Settings, split: str) -> Outcome | None:
    """None if the run has work to do. A run with other settings in its folder is an error."""
    folder = RunFolder(settings)
    folder.check()
    if not (folder.finished and _file(settings, split).exists()):
        return None
    outcome = Outcome(**json.loads(_file(settings, split).read_bytes()))
    return outcome if outcome.manifests == _manifests(settings) else None


def run_and_measure(settings: Settings, split: str) -> None:
    result = train(replace(settings, score_test=False))
    clips = [clip for clip in result.held_out if clip.split == split and clip.captions]
    if not clips:
        raise SimtlError(f"the data has no {split} clips with captions: choose another --split")
    report = score_clips(result.captioner, clips, ["cider_d"])
    gap: dict[str, float] = {}
    points = {}
    if result.captioner.config.text_encoder:
        audio, text = _embed(result.captioner, report.clips)
        owners = torch.tensor([i for i, clip in enumerate(report.clips) for _ in clip.captions])
        gap, points = modality_gap(audio, text, owners), _flatten(audio, text)
    outcome = Outcome(
        _manifests(settings),
        [clip.name for clip in report.clips],
        report.captions,
        [list(clip.captions) for clip in report.clips],
        report.listed,
        report.notes + [f"left out: {error}" for error in report.errors],
        gap,
        points,
    )
    report.save_predictions(expand(settings.out) / f"predictions-{split}.csv")
    save_text(_file(settings, split), json.dumps(asdict(outcome)))


def modality_gap(audio: Tensor, text: Tensor, owners: Tensor) -> dict[str, float]:
    """Unit vectors of clips and captions, and each caption's clip. Ties count against a match."""
    similarity, own = audio @ text.T, torch.arange(len(audio))[:, None] == owners
    right, wrong = similarity.masked_fill(~own, -torch.inf), similarity.masked_fill(own, -torch.inf)
    gap: dict[str, float] = {}
    for name, axis in (("audio_to_text", 1), ("text_to_audio", 0)):
        ahead = (wrong >= right.amax(axis, keepdim=True)).sum(axis)
        gap |= {f"{name}_r{k}": float((ahead < k).float().mean()) for k in RECALL_AT}
    return gap | {"centroid_distance": float((audio.mean(0) - text.mean(0)).norm())}


def _embed(captioner: Captioner, clips: list[Clip]) -> tuple[Tensor, Tensor]:
    cache, generator = FeatureCache(captioner.encoder), captioner.generator
    batches = (
        clips[i : i + generator.batch_size] for i in range(0, len(clips), generator.batch_size)
    )
    audio = [generator.embed([cache.get(clip.path).values for clip in batch]) for batch in batches]
    return torch.cat(audio), captioner.embed_text(c for clip in clips for c in clip.captions)


def _flatten(audio: Tensor, text: Tensor) -> dict[str, list[list[float]]]:
    both = torch.cat([audio, text])
    centred = both - both.mean(0)
    plane = (centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:2].T).tolist()
    return {"audio": plane[: len(audio)], "text": plane[len(audio) :]}


def _manifests(settings: Settings) -> list[str]:
    names = filter(None, [settings.data.manifest, *settings.data.extra])
    return [str(digest) for digest in file_digests([expand(name) for name in names])]


def _file(settings: Settings, split: str) -> Path:
    return expand(settings.out) / f"outcome-{split}.json"
