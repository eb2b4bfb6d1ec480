"""`simtl check`: find a manifest's faults before they cost a training run."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli.scores import print_table
from simtl.progress import printable

if TYPE_CHECKING:
    from simtl.manifest import Clip

MOST_NAMED = 10  # of each kind of fault, unless --all


def check(
    manifest: Annotated[Path, typer.Argument(help="A CSV file with a path column.")],
    audio: Annotated[
        bool,
        typer.Option(help="Decode every file, to find damaged audio and copies across splits."),
    ] = True,
    name_all: Annotated[
        bool, typer.Option("--all", help=f"Name every fault, not {MOST_NAMED} of each kind.")
    ] = False,
) -> None:
    """Summarise a manifest and list its faults. The exit status is 1 if it has any."""
    from simtl.manifest import groups_across_splits, missing_audio, scan_manifest

    clips, faulty_rows = scan_manifest(manifest)
    missing = missing_audio(clips)
    _summarise(clips, missing)
    faults = {
        "Faulty rows": faulty_rows,
        "Missing audio": [_described(clip) for clip in missing],
        "Groups in more than one split": [
            f"{group}: {' and '.join(splits)}"
            for group, splits in groups_across_splits(clips).items()
        ],
    }
    if audio and len(missing) < len(clips):
        absent = set(missing)
        faults |= _audio_faults([clip for clip in clips if clip not in absent])

    for kind, lines in faults.items():
        if lines:
            shown = lines if name_all else lines[:MOST_NAMED]
            print(f"\n{kind}: {len(lines):,}", *(f"  {printable(x)}" for x in shown), sep="\n")
            if len(shown) < len(lines):
                print(f"  and {len(lines) - len(shown):,} more (--all names them)")
    if clips and len(missing) == len(clips):
        print(
            "\nNo audio was found. Paths are relative to the CSV file; for Clotho's or AudioCaps' "
            "own files, `simtl data` writes a manifest."
        )
    if any(faults.values()):
        raise typer.Exit(1)
    print("\nNo faults found." if audio else "\nNo faults found. The audio was not opened.")


def _summarise(clips: Sequence["Clip"], missing: Sequence["Clip"]) -> None:
    from simtl.manifest import SPLITS

    rows = [["split", "clips", "captions", "labels", "groups", "missing audio"]]
    for split in (*SPLITS, None):
        if chosen := [clip for clip in clips if clip.split == split]:
            counts = (
                len(chosen),
                sum(len(clip.captions) for clip in chosen),
                len({label for clip in chosen for label in clip.labels}),
                len({clip.group for clip in chosen if clip.group}),
                sum(clip.split == split for clip in missing),
            )
            rows.append([split or "(none)", *(f"{count:,}" for count in counts)])
    print_table(rows)


def _audio_faults(clips: Sequence["Clip"]) -> dict[str, list[str]]:
    from simtl.data import find_leaks, unreadable_audio

    return {
        "Unreadable audio": [str(error) for error in unreadable_audio(clips)],
        "The same audio in two splits": [
            f"{_described(trained)} = {_described(held_out)}"
            for trained, held_out in find_leaks(clips)
        ],
    }


def _described(clip: "Clip") -> str:
    return f"{clip.name} ({clip.split})" if clip.split else clip.name
