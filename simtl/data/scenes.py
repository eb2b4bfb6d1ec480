"""A dataset of ten-second scenes with rule-built captions."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from simtl.audio import write_audio
from simtl.data.mixing import SECONDS, draw_scene, render
from simtl.data.sounds import Recordings, SoundSource, Synthesiser
from simtl.errors import SimtlError, some_of
from simtl.files import check_output, expand
from simtl.files.downloads import require_space, writing
from simtl.manifest import (
    SPLITS,
    Clip,
    hold_out_validation,
    missing_audio,
    read_manifest,
    split_sources,
    write_manifest,
)
from simtl.manifest.writing import inert_path, inert_text, save_rows
from simtl.progress import note, track
from simtl.settings import Checked, setting

MOST_SCENES = 999_999  # in a split
TABLES = ("events.csv", "manifest.csv")  # the manifest comes last: it says that the rest is there


@dataclass
class SceneSettings(Checked):
    train: int = setting(400, "Training scenes.", 0, MOST_SCENES)
    val: int = setting(50, "Validation scenes.", 0, MOST_SCENES)
    test: int = setting(50, "Test scenes.", 0, MOST_SCENES)
    seed: int = setting(0, "The same seed gives the same scenes.", 0, 2**63 - 1)


def compose_scenes(
    folder: str | Path,
    manifest: str | Path | None = None,
    train: int = SceneSettings.train,
    val: int = SceneSettings.val,
    test: int = SceneSettings.test,
    seed: int = SceneSettings.seed,
    overwrite: bool = False,
) -> list[Clip]:
    """Write scenes, `manifest.csv` and `events.csv` to `folder`.

    The sounds come from a labelled `manifest`, or are synthesised. A split's first scenes stay
    the same whatever the three counts are.
    """
    SceneSettings(train, val, test, seed)  # checks their ranges
    folder = expand(folder).resolve()
    counts = {split: n for split, n in zip(SPLITS, (train, val, test), strict=True) if n}
    if not counts:
        raise SimtlError("no scenes were asked for: raise --train, --val or --test")
    sources: Mapping[str, SoundSource] = dict.fromkeys(counts, Synthesiser())
    if manifest is not None:
        recordings = _recordings(expand(manifest), folder, "val" in counts, seed)
        sources = {split: Recordings(recordings, split) for split in counts}

    _outputs(folder, overwrite)
    staging = folder / ".composing"  # so that a stopped run leaves the folder as it was
    with writing(folder / "manifest.csv"):
        shutil.rmtree(staging, ignore_errors=True)
        require_space(folder, sum(2 * SECONDS * sources[s].rate * n for s, n in counts.items()))
        try:
            clips = _compose(staging, sources, counts, seed)
            for old in _outputs(folder, overwrite):
                old.unlink(missing_ok=True)
            for name in [*(clip.name for clip in clips), *TABLES]:
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.move(staging / name, folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return [replace(clip, path=folder / clip.name) for clip in clips]


def _compose(
    folder: Path, sources: Mapping[str, SoundSource], counts: Mapping[str, int], seed: int
) -> list[Clip]:
    clips, events = [], [("path", "label", "start", "end", "source")]
    jobs = [(split, number) for split, count in counts.items() for number in range(count)]
    for split, number in track(jobs, "Composing scenes"):
        source, name = sources[split], f"{split}/{split}-{number:06}.wav"
        rng = np.random.default_rng([seed, SPLITS.index(split), number])
        scene = draw_scene(source, rng)
        write_audio(folder / name, render(scene, source.rate, rng), source.rate)
        clips.append(Clip(folder / name, (scene.caption,), split=split, name=name))
        for event in scene.events:
            start, end = (f"{time:.2f}" for time in event.seconds)
            label, origin = inert_text(event.sound.label), inert_path(event.sound.source)
            events.append((name, label, start, end, origin))
    save_rows(events, folder / "events.csv")
    write_manifest(clips, folder / "manifest.csv")
    return clips


def _outputs(folder: Path, overwrite: bool) -> list[Path]:
    """The files that scenes in `folder` would replace, which only `overwrite` allows."""
    tables = [folder / name for name in reversed(TABLES)]
    return [check_output(path, overwrite) for path in tables + _scene_audio(folder)]


def _scene_audio(folder: Path) -> list[Path]:
    return [path for s in SPLITS for path in folder.glob(f"{s}/{s}-{'[0-9]' * 6}.wav")]


def _recordings(manifest: Path, folder: Path, needs_val: bool, seed: int) -> list[Clip]:
    listed = read_manifest(manifest)
    if manifest.resolve() in (folder / name for name in TABLES):
        raise SimtlError(f"the scenes would overwrite {manifest}: choose another folder")
    if set(_scene_audio(folder)).intersection(clip.path for clip in listed):
        raise SimtlError(f"{manifest} uses audio that would be replaced: choose another folder")
    # An excerpt of a clip with several labels need not hold them all.
    clips = [clip for clip in listed if len(clip.labels) == 1]
    if not clips:
        raise SimtlError(f"{manifest} has no clip with exactly one label: add a label column")
    if len(clips) < len(listed):
        note(f"left out: {len(listed) - len(clips):,} clips with no label or with several")
    missing = missing_audio(clips)
    names = some_of([clip.name for clip in missing])
    if len(missing) == len(clips):
        raise SimtlError(f"no audio of {manifest} exists ({names}): make paths relative to it")
    if missing:
        note(f"left out: {len(missing):,} clips with no audio ({names})")
    clips, gone = split_sources(clips, seed), {clip.key for clip in missing}
    clips = [clip for clip in clips if clip.key not in gone]
    return hold_out_validation(clips, seed) if needs_val else clips
