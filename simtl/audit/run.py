"""`audit(manifest, model)`."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from simtl.audio import find_audio
from simtl.audit.cues import Recording, survey
from simtl.audit.effects import measure_effects
from simtl.audit.findings import draw_findings
from simtl.audit.passport import UNKNOWN, passport
from simtl.audit.results import LEAKED, UNLEAKED, Audit, LeakedPair, Trial
from simtl.audit.shift import Score, find_prior, scores_by
from simtl.audit.shortcuts import Shortcut, caption_words, find_shortcut
from simtl.audit.subjects import ProbeSubject, Subject, open_subject
from simtl.data.leaks import leaks_across
from simtl.errors import SimtlError
from simtl.files import expand
from simtl.manifest import Clip, read_column, read_manifest
from simtl.manifest.shards import find_shards
from simtl.metrics.intervals import FEWEST_GROUPS

PathLike = str | os.PathLike[str]
MOST_CLIPS = 500_000
FEWEST_CLIPS = 2  # for CIDEr-D, and for a clip to have another's audio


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
        readable = _readable(unlabelled, _unlabelled_clips(expand(unlabelled)), unreadable)
        new = os.fspath(unlabelled), [recording.clip for recording in readable]
    surveyed = {source: _readable(source, each, unreadable) for source, each in listed.items()}
    recordings, notes = surveyed[name], list[str]()

    # An unreadable clip has no digest, but its side and its group count. Another dataset is one
    # more side, whose names for groups and files mean nothing in this one.
    digests = {r.clip.key: r.digest for each in surveyed.values() for r in each}
    audited = listed[name]
    others = [(clip, source) for source in listed if source != name for clip in listed[source]]
    parts = [f"{column}s" for column in _parting_columns(audited)] + ["datasets"] * bool(others)
    sides = [name] * len(audited) if parts == ["datasets"] else _sides(audited)
    sides += [source for _, source in others]
    compared = audited + [replace(clip, name=clip.key) for clip, _ in others]
    groups = [clip.group for clip in audited] + [None] * len(others)
    pairs = leaks_across(
        compared, sides, groups, digests=[digests.get(c.key, "") for c in compared]
    )
    leaks = [LeakedPair.of(pair) for pair in pairs]
    trial = None
    if subject:
        datasets = {source: [r.clip for r in each] for source, each in surveyed.items()}
        title = os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"
        leaked = {path for leak in leaks for path in leak.paths}
        trial = _audit_model(subject, title, datasets, domains, leaked, new, clips, notes)
    else:
        notes.append(
            "Interventions and shift need a model: give a captioner or probe with --model."
        )
    if not all(clip.group for clip in audited):
        notes.append("Clips with no group are taken to be independent of each other.")

    shortcuts, pages = _shortcuts(recordings, notes), passport(recordings, domains)
    apart = " or ".join(parts) or "groups"
    result = Audit(
        name, [], notes, unreadable, apart, leaks, shortcuts, pages, trial, len(set(sides))
    )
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
    if not source.is_dir() or (find_shards(source) and not find_audio(source)):
        return [
            replace(clip, captions=(), labels=(), split=None, fold=None, group=None)
            for clip in read_manifest(source)
        ]
    if not (paths := find_audio(source)):
        raise SimtlError(f"{source} holds no audio files: check the folder")
    return [Clip(path.absolute(), name=str(path.relative_to(source))) for path in paths]


def _shortcuts(recordings: Sequence[Recording], notes: list[str]) -> dict[str, Shortcut]:
    clips, sought = [recording.clip for recording in recordings], {}
    if labelled := [recording for recording in recordings if recording.clip.labels]:
        labels = [recording.clip.labels for recording in labelled]
        sought["label"] = find_shortcut(labelled, labels, max(map(len, labels)) > 1)
    elif any(clip.captions for clip in clips):
        sought["caption words"] = find_shortcut(recordings, caption_words(clips), multi_label=True)
    for column in _parting_columns(clips)[:1]:
        sought[column] = find_shortcut(recordings, [[getattr(c, column) or ""] for c in clips])
    notes += [
        f"Shortcuts to the {target} were not sought: that takes two classes, "
        f"each in {FEWEST_GROUPS} groups or more."
        for target, shortcut in sought.items()
        if shortcut is None
    ]
    return {target: shortcut for target, shortcut in sought.items() if shortcut}


def _held_out(subject: Subject, source: str, clips: Sequence[Clip]) -> tuple[str, list[Clip]]:
    """The test split, else val, else the clips that are new to the model, else all."""
    usable = [clip for clip in clips if subject.reference(clip)]
    if len(usable) < FEWEST_CLIPS:
        needed = (
            "a label that the probe knows" if isinstance(subject, ProbeSubject) else "a caption"
        )
        raise SimtlError(
            f"{source} has {len(usable)} readable clips with {needed}: "
            f"give {FEWEST_CLIPS} or more, or leave out --model"
        )
    for split in ("test", "val"):
        if len(chosen := [clip for clip in usable if clip.split == split]) >= FEWEST_CLIPS:
            return f"the {split} split", chosen
    used = list(zip(usable, subject.uses(usable), strict=True))
    for allowed in ([None], [None, "val"]):  # clips that chose the model flatter it
        if FEWEST_CLIPS <= len(new := [clip for clip, use in used if use in allowed]) < len(usable):
            return "the clips that it was not trained on", new
    return "the whole manifest", usable


def _audit_model(
    subject: Subject,
    name: str,
    datasets: Mapping[str, Sequence[Clip]],
    domains: Mapping[str, str],
    leaked: Collection[str],
    unlabelled: tuple[str, Sequence[Clip]] | None,
    most_clips: int,
    notes: list[str],
) -> Trial:
    """The first of `datasets` is the one under audit."""
    chosen = {source: _held_out(subject, source, clips) for source, clips in datasets.items()}
    outputs = {source: subject.predict_files(clips) for source, (_, clips) in chosen.items()}
    scores: dict[str, Score] = {}
    for source, (_, clips) in chosen.items():
        scores |= scores_by([source] * len(clips), subject, clips, outputs[source])
        if unscored := sum(not subject.reference(clip) for clip in datasets[source]):
            notes.append(
                f"{unscored:,} clips of {source} have no answer that the model could give."
            )

    first = next(iter(datasets))
    ((tested_on, clips), *others), predicted = chosen.values(), outputs[first]
    memory = _memory(subject, clips, [clip for _, each in others for clip in each])
    trial = Trial(name, subject.metric, tested_on, scores[first], *memory)
    trial.knows_copies = len(subject.seen.sketches) > 0
    if trial.validated_on:
        count = len(trial.validated_on)
        notes.append(f"{count:,} of the tested clips chose the model, so its score is too high.")
    elif all(clip.split == "val" for clip in clips):
        notes.append(
            "No test clips could be scored. If val chose the model, its score is too high."
        )
    leaked = {*leaked, *trial.trained_on, *trial.copies}
    if len(scores) > 1:
        trial.datasets = scores
    if any(clip.name in leaked for clip in clips):
        names = [LEAKED if clip.name in leaked else UNLEAKED for clip in clips]
        trial.by_leak = scores_by(names, subject, clips, predicted)
    if domains:
        names = [domains.get(clip.key, UNKNOWN) for clip in clips]
        trial.domains = scores_by(names, subject, clips, predicted)
    if isinstance(subject, ProbeSubject):
        source, audio = unlabelled or (tested_on, clips)
        posteriors = subject.predict_files(audio) if unlabelled else predicted
        trial.prior = find_prior(subject, source, audio, posteriors)
    if most_clips:
        try:
            trial.interventions = measure_effects(subject, clips, predicted, most_clips)
            trial.intervened_on = min(len(clips), most_clips)
        except SimtlError as error:  # as from an encoder that only reads precomputed features
            notes.append(f"No interventions were made: {error}")
    return trial


def _memory(
    subject: Subject, clips: Sequence[Clip], elsewhere: Sequence[Clip]
) -> tuple[list[str], list[str], list[str]]:
    """The names of training clips, of their copies, and of validation clips and their copies."""
    names = [clip.name for clip in clips] + [clip.key for clip in elsewhere]
    tested = [*clips, *elsewhere]
    met = list(zip(names, subject.uses(tested), subject.seen.copies(tested), strict=True))
    return (
        [name for name, use, _ in met if use == "train"],
        [name for name, use, copy in met if copy == "train" != use],
        [name for name, *uses in met if "val" in uses and "train" not in uses],
    )
