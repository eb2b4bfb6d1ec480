"""Captioning held-out clips and scoring the result."""

import io
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from operator import or_
from pathlib import Path

from simtl.captioning.captioner import Captioner
from simtl.captioning.generator import Generator
from simtl.data.seen import Seen
from simtl.encoders import EXTRA_CAPTION_DATA, HEARD_AUDIOCAPS, FeatureCache
from simtl.errors import SimtlError, some_of
from simtl.evaluation import systems
from simtl.evaluation.retrieval import embed_clips
from simtl.files import save_text
from simtl.manifest import SPLITS, Clip, read_manifest, write_predictions
from simtl.manifest.columns import ClipTable
from simtl.metrics import Scores, Yardstick, evaluate, yardsticks
from simtl.metrics.measure import Measure
from simtl.progress import track

YOUTUBE_ID = re.compile(r"[\w-]{11}")


@dataclass(frozen=True)
class Report:
    clips: list[Clip]  # those that were scored
    captions: list[str]
    scores: Scores
    yardsticks: list[Yardstick]
    listed: int  # clips asked for, with or without usable audio
    notes: list[str]  # all that a reader must know: the scores' warnings, and what was left out
    errors: list[SimtlError]  # files that are there but cannot be used
    retrieval: dict[str, dict[str, Measure]] = field(default_factory=dict)  # if it was asked for

    @property
    def predictions(self) -> list[tuple[str, str]]:
        return [(clip.name, text) for clip, text in zip(self.clips, self.captions, strict=True)]

    def save_predictions(self, path: Path, overwrite: bool = True) -> None:
        """DCASE's CSV, with the model's checksum and the warnings in a file beside it."""
        systems.save_predictions(path, predictions_csv(self.predictions), self.scores, overwrite)

    def save_scores(self, path: Path) -> None:
        scores, counts = self.scores, {"clips": len(self.clips), "clips_listed": self.listed}
        origin = {"model": scores.model, "warnings": scores.warnings, "notes": self.notes}
        save_text(path, json.dumps({"scores": scores.corpus, **counts, **origin}, indent=2) + "\n")


def score_manifest(
    captioner: Captioner,
    manifest: Path,
    split: str = "test",
    metrics: Sequence[str] | None = None,
    clip_column: str | None = None,
    caption_column: str | None = None,
    retrieval: bool = False,
) -> Report:
    """Where the manifest has no splits, a test clip is one that training did not use."""
    clips, notes = read_manifest(manifest, clip_column, caption_column, need_captions=True), []
    if split not in SPLITS:
        split = ClipTable(manifest, clip_column).meaning_of_split(split)
    if splits := sorted({clip.split for clip in clips if clip.split}):
        if split not in splits:
            raise SimtlError(f"{manifest} has no {split} clips: choose --split {splits[0]}")
        chosen = [clip for clip in clips if clip.split == split]
    else:
        used = zip(clips, _seen(captioner).uses(captioner.encoder, clips), strict=True)
        chosen = [clip for clip, use in used if (use or "test") == split]
        if not chosen:
            raise SimtlError(
                f"{manifest} has no split column, and none of its clips is a {split} "
                "clip to this model: choose another --split"
            )
        if others := len(clips) - len(chosen):
            notes.append(f"left out {others} clips that are not {split} clips to this model")
    if bare := [clip.name for clip in chosen if not clip.captions]:
        raise SimtlError(f"{manifest} has no caption for {some_of(bare)}: use `simtl caption`")
    if retrieval:
        captioner.text_encoder  # noqa: B018 (a model with none is refused before the work)
    report = score_clips(captioner, chosen, metrics)
    measures = embed_clips(captioner, report.clips).retrieval() if retrieval else {}
    return replace(report, notes=notes + report.notes, retrieval=measures)


def score_clips(
    captioner: Captioner, clips: Sequence[Clip], metrics: Sequence[str] | None = None
) -> Report:
    missing = captioner.encoder.missing(clips)
    absent = set(missing)
    cache = FeatureCache(captioner.encoder)
    bad = cache.fill([clip for clip in clips if clip not in absent])
    good = [clip for clip in clips if clip not in absent and clip not in bad]
    if not good:
        cause = next(iter(bad.values()), f"{clips[0].path} does not exist: check the paths")
        raise SimtlError(f"none of the {len(clips)} clips has usable audio. {cause}")
    captions = caption_cached(captioner.generator, cache, track(good, "Captioning"))
    references = [clip.captions for clip in good]
    model = "+".join(checkpoint.checksum for checkpoint in captioner.checkpoints)
    scores = evaluate(captions, references, metrics).made_by(model, _caveats(captioner, good))
    notes = list(scores.warnings)
    if missing:
        notes.append(f"no audio for {len(missing)}: {some_of([clip.name for clip in missing])}")
    errors = list(bad.values())
    return Report(good, captions, scores, yardsticks(references), len(clips), notes, errors)


def predictions_csv(predictions: Iterable[tuple[str, str]]) -> str:
    write_predictions(predictions, table := io.StringIO())
    return table.getvalue()


def caption_cached(generator: Generator, cache: FeatureCache, clips: Iterable[Clip]) -> list[str]:
    frames = (cache.get(clip) for clip in clips)
    captions: list[str] = []
    while batch := list(islice(frames, generator.batch_size)):
        captions += [ranked[0][0] for ranked in generator.generate(batch)]
    return captions


def _seen(captioner: Captioner) -> Seen:
    """An ensemble has met whatever any of its models has."""
    return reduce(or_, (checkpoint.seen for checkpoint in captioner.checkpoints))


def _caveats(captioner: Captioner, clips: Sequence[Clip]) -> list[str]:
    encoder = captioner.encoder
    notes = _seen(captioner).notes(encoder, clips)
    if EXTRA_CAPTION_DATA in encoder.caveats:
        notes.append(f"extra caption data: the encoder '{encoder.name}' has learned from captions")
    if HEARD_AUDIOCAPS in encoder.caveats and _look_like_audiocaps(clips):
        notes.append(
            f"the encoder '{encoder.name}' has heard AudioCaps' audio, as part of AudioSet"
        )
    return notes


def _look_like_audiocaps(clips: Sequence[Clip]) -> bool:
    """By their folder, or by YouTube ids for groups, as `simtl data audiocaps` writes them."""
    by_folder = any("audiocaps" in str(clip.path).lower() for clip in clips)
    return by_folder or all(YOUTUBE_ID.fullmatch(clip.group or "") for clip in clips)
