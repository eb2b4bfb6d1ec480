"""`audit(manifest, model)`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from simtl.audio import find_audio
from simtl.audit.cues import Recording, survey
from simtl.audit.findings import draw_findings
from simtl.audit.passport import UNKNOWN, passport
from simtl.audit.results import Audit, LeakedPair
from simtl.audit.shortcuts import Shortcut, caption_words, find_shortcut
from simtl.audit.subjects import ProbeSubject, open_subject
from simtl.audit.trial import FEWEST_CLIPS, audit_model
from simtl.data.leaks import leaks_across
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.manifest import Clip, read_column, read_manifest
from simtl.metrics.intervals import FEWEST_GROUPS

PathLike = str | os.PathLike[str]
MOST_CLIPS = 500_000


def audit(
    manifest: PathLike,
    model: Any = None,
    *,
    by: str | None = None,
    against: Sequence[PathLike] = (),
    unlabelled: PathLike | None = None,
    clips: int = 200,
    clip_column: str | None = None,
    caption_column: str | None = None,
    **loading: Any,
) -> Audit:
    """Audit a manifest, and a model's score on it.

    `model` is a captioner's or a probe's folder, opened with `loading`, or a loaded one. `by` names
    the domain column, `against` other datasets' manifests, and `unlabelled` a folder or manifest
    whose class prior is wanted. Interventions are made on up to `clips` clips.
    """
    if clips and clips < FEWEST_CLIPS:
        raise SimtlError(f"cannot intervene on {clips} clips: ask for {FEWEST_CLIPS} or more, or 0")
    listed = {
        os.fspath(source): read_manifest(Path(source), clip_column, caption_column)
        for source in (manifest, *against)
    }
    name = os.fspath(manifest)
    if (total := sum(map(len, listed.values()))) > MOST_CLIPS:
        raise SimtlError(
            f"{name}: {total:,} clips are too many; audit up to {MOST_CLIPS:,} at once"
        )
    domains = read_column(name, by or "domain", by is not None, clip_column, caption_column)
    subject = None if model is None else open_subject(model, **loading)
    if unlabelled is not None and not isinstance(subject, ProbeSubject):
        raise SimtlError(f"the class prior of {unlabelled} needs a probe: give one with --model")

    unreadable: list[str] = []
    new = None
    if unlabelled is not None:
        found = _readable(unlabelled, _unlabelled_clips(expand(unlabelled)), unreadable)
        new = os.fspath(unlabelled), [recording.clip for recording in found]
    surveyed = {source: _readable(source, each, unreadable) for source, each in listed.items()}
    recordings, notes = surveyed[name], list[str]()
    own = [recording.clip for recording in recordings]

    # Another dataset is one more side. Its names for groups and files mean nothing in this one.
    others = [(r, source) for source in surveyed if source != name for r in surveyed[source]]
    parts = [f"{column}s" for column in _parting_columns(own)] + ["datasets"] * bool(others)
    sides = [name] * len(own) if parts == ["datasets"] else _sides(own)
    pairs = leaks_across(
        own + [replace(r.clip, name=r.clip.key) for r, _ in others],
        sides + [source for _, source in others],
        [clip.group for clip in own] + [None] * len(others),
        digests=[r.digest for r in recordings] + [r.digest for r, _ in others],
    )
    leaks = [LeakedPair.of(pair) for pair in pairs]
    trial = None
    if subject:
        datasets = {source: [r.clip for r in found] for source, found in surveyed.items()}
        title = os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"
        leaked = {path for leak in leaks for path in leak.paths}
        trial = audit_model(subject, title, datasets, domains, leaked, new, clips, notes)
    else:
        notes.append(
            "Interventions and shift need a model: give a captioner or probe with --model."
        )
    if not all(clip.group for clip in own):
        notes.append("Clips with no group are taken to be independent of each other.")

    shortcuts, pages = _shortcuts(recordings, notes), passport(recordings, domains)
    apart = " or ".join(parts) or "groups"
    result = Audit(name, [], notes, unreadable, apart, leaks, shortcuts, pages, trial)
    return replace(result, findings=draw_findings(result))


def _parting_columns(clips: Sequence[Clip]) -> list[str]:
    """Of split and fold, those that part these clips. A manifest of one split has no two sides."""
    return [name for name in ("split", "fold") if len({getattr(c, name) for c in clips}) > 1]


def _sides(clips: Sequence[Clip]) -> list[str]:
    """What must stay apart: splits and folds or, with neither, groups, as any split parts them."""
    if not _parting_columns(clips):
        return [f"group {clip.group}" if clip.group else f"clip {clip.name}" for clip in clips]
    return [
        ", ".join(filter(None, [clip.split, clip.fold and f"fold {clip.fold}"])) or UNKNOWN
        for clip in clips
    ]


def _readable(source: PathLike, clips: Sequence[Clip], unreadable: list[str]) -> list[Recording]:
    recordings, errors = survey(clips)
    if not recordings:
        raise SimtlError(f"none of the {len(clips):,} clips of {source} can be read. {errors[0]}")
    unreadable += map(str, errors)
    return recordings


def _unlabelled_clips(source: Path) -> list[Clip]:
    if not source.is_dir():
        return [
            replace(clip, captions=(), labels=(), split=None, fold=None, group=None)
            for clip in read_manifest(source)
        ]
    if not (paths := find_audio(source)):
        raise SimtlError(f"{source} holds no audio files: check the folder")
    return [Clip(path.absolute(), name=str(path.relative_to(source))) for path in paths]


def _shortcuts(recordings: Sequence[Recording], notes: list[str]) -> dict[str, Shortcut]:
    clips, found = [recording.clip for recording in recordings], {}
    if labelled := [recording for recording in recordings if recording.clip.labels]:
        labels = [recording.clip.labels for recording in labelled]
        found["label"] = find_shortcut(labelled, labels, max(map(len, labels)) > 1)
    elif any(clip.captions for clip in clips):
        found["caption words"] = find_shortcut(recordings, caption_words(clips), multi_label=True)
    for column in _parting_columns(clips)[:1]:
        found[column] = find_shortcut(recordings, [[getattr(c, column) or ""] for c in clips])
    notes += [
        f"Shortcuts to the {target} were not sought: that takes two classes, "
        f"each in {FEWEST_GROUPS} groups or more."
        for target, shortcut in found.items()
        if shortcut is None
    ]
    return {target: shortcut for target, shortcut in found.items() if shortcut}
