"""Held-out clips must be new to the model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from simtl.captioning.seen import file_marks, uses
from simtl.data import find_leaks
from simtl.encoders import AudioEncoder
from simtl.errors import SimtlError, some_of
from simtl.manifest import Clip, groups_across_splits
from simtl.progress import note


def leaked_into_training(
    sources: Sequence[Sequence[Clip]], encoder: AudioEncoder, drop: bool
) -> set[Path]:
    """Training clips that share their audio, their features or their group with a held-out one."""
    clips = [clip for source in sources for clip in source]
    precomputed = [clip for clip in clips if encoder.source(clip.path) != clip.path]
    marked = list(zip(precomputed, file_marks(encoder, precomputed), strict=True))
    held_out = {mark: clip for clip, mark in marked if mark and clip.split != "train"}
    pairs = [(c, held_out[mark]) for c, mark in marked if c.split == "train" and mark in held_out]
    leaks = {}
    for source in sources:  # two manifests may use one name for different groups
        spanning = groups_across_splits(source)
        for clip in source:
            if clip.split == "train" and clip.group in spanning:
                leaks[clip.path] = f"{clip.name} by its group {clip.group}"
    for clip, copy in find_leaks(clips) + pairs:
        leaks[clip.path] = f"{clip.name} = {copy.name} ({copy.split})"
    return _refuse_or_drop(leaks, "training audio is also held out", "training", drop)


def learned_before(
    clips: Sequence[Clip], seen: Mapping[str, str], encoder: AudioEncoder, drop: bool
) -> set[Path]:
    """Held-out clips that the `init` model was trained on."""
    known = zip(clips, uses(seen, encoder, clips), strict=True)
    leaks = {clip.path: f"{clip.name} ({clip.split})" for clip, use in known if use == "train"}
    return _refuse_or_drop(leaks, "the init model was trained on held-out audio", "scoring", drop)


def _refuse_or_drop(leaks: Mapping[Path, str], cause: str, stage: str, drop: bool) -> set[Path]:
    if leaks:
        finding = f"{cause}: {some_of(list(leaks.values()), 3)}"
        if not drop:
            raise SimtlError(f"{finding}: add data.drop_leaks=true to leave it out of {stage}")
        note(f"{finding}: left out of {stage}")
    return set(leaks)
