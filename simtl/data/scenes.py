"""A dataset of ten-second scenes with rule-built captions."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from simtl.audio import write_audio
from simtl.data.mixing import SECONDS, draw_scene, render
from simtl.data.sounds import Recordings, SoundSource, Synthesiser
from simtl.errors import SimtlError, some_of
from simtl.files import expand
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

MOST_SCENES = 999_999  # in a split
MARKER = ".scenes"  # in a folder whose manifest and audio are ours to replace


def compose_scenes(
    folder: str | Path,
    manifest: str | Path | None = None,
    train: int = 400,
    val: int = 50,
    test: int = 50,
    seed: int = 0,
) -> list[Clip]:
    """Write scenes, `manifest.csv` and `events.csv` to `folder`.

    The sounds come from a labelled `manifest`, or are synthesised. A split's first scenes stay
    the same whatever the three counts are.
    """
    folder = expand(folder).resolve()
    counts = {split: n for split, n in zip(SPLITS, (train, val, test), strict=True) if n}
    if not counts or not all(0 < count <= MOST_SCENES for count in counts.values()):
        raise SimtlError(f"ask for 0 to {MOST_SCENES:,} scenes in each split, and one at least")
    if seed < 0:
        raise SimtlError(f"the seed is {seed}: choose 0 or more")
    sources: Mapping[str, SoundSource] = dict.fromkeys(counts, Synthesiser())
    if manifest is not None:
        recordings = _recordings(expand(manifest), folder, "val" in counts, seed)
        sources = {split: Recordings(recordings, split) for split in counts}

    clips, events = [], [("path", "label", "start", "end", "source")]
    with writing(folder / "manifest.csv"):
        _clear(folder)
        require_space(folder, sum(2 * SECONDS * sources[s].rate * n for s, n in counts.items()))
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
        write_manifest(clips, folder / "manifest.csv")  # last: it says that the rest is there
    return clips


def _recordings(manifest: Path, folder: Path, needs_val: bool, seed: int) -> list[Clip]:
    listed = read_manifest(manifest)
    if manifest.resolve() in (folder / "manifest.csv", folder / "events.csv"):
        raise SimtlError(f"the scenes would overwrite {manifest}: choose another folder")
    splits = {folder / split for split in SPLITS}
    if (folder / MARKER).exists() and any(clip.path.parent in splits for clip in listed):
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
    clips, gone = split_sources(clips, seed), {clip.path for clip in missing}
    clips = [clip for clip in clips if clip.path not in gone]
    return hold_out_validation(clips, seed) if needs_val else clips


def _clear(folder: Path) -> None:
    """Remove earlier scenes, and refuse to touch anything else."""
    tables = [folder / "manifest.csv", folder / "events.csv"]
    audio = [path for s in SPLITS for path in folder.glob(f"{s}/{s}-{'[0-9]' * 6}.wav")]
    old = [path for path in tables + audio if path.exists()]
    if old and not (folder / MARKER).exists():
        raise SimtlError(f"the scenes would overwrite {old[0]}: choose another folder")
    (folder / MARKER).touch()
    for path in old:
        path.unlink()
