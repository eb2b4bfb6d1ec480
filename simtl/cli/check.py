"""`simtl check`: find a manifest's faults before they cost a training run."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli.options import CaptionColumnOption, ClipColumnOption
from simtl.cli.scores import print_table
from simtl.progress import printable

if TYPE_CHECKING:
    from simtl.manifest import Clip

MOST_NAMED = 10  # of each kind of fault, unless --all
MANIFEST_HELP = "A CSV, JSON, Parquet or tar file, a folder of shards, or a dataset's folder."


def check(
    manifest: Annotated[Path, typer.Argument(help=MANIFEST_HELP)],
    audio: Annotated[
        bool,
        typer.Option(help="Decode every file, to find damaged audio and copies across splits."),
    ] = True,
    name_all: Annotated[
        bool, typer.Option("--all", help=f"Name every fault, not {MOST_NAMED} of each kind.")
    ] = False,
    clip_column: ClipColumnOption = None,
    caption_column: CaptionColumnOption = None,
) -> None:
    """Summarise a manifest and list its faults. The exit status is 1 if it has any."""
    from simtl.manifest import Scan, groups_across_splits, missing_audio

    scan = Scan(manifest, clip_column, caption_column)
    clips = scan.clips()
    if not any(clip.labels for clip in clips) and scan.table.sentence_columns():
        scan.table.require_captions()  # they are there, under a name that we do not know
    missing = missing_audio(clips)
    _summarise(clips, missing)
    faults = {
        "Faulty rows": scan.faults,
        "Missing audio": [_described(clip) for clip in missing],
        "Groups in more than one split": [
            f"{group}: {' and '.join(splits)}"
            for group, splits in groups_across_splits(clips).items()
        ],
    }
    remarks = _fold_remarks(clips)
    if any(clip.captions for clip in clips):  # a captioner does not learn the labels
        remarks |= _label_faults(clips)
    else:
        faults |= {"Duplicate ids": scan.duplicates, **_label_faults(clips)}
    if audio and len(missing) < len(clips):
        absent = set(missing)
        faults |= _audio_faults([clip for clip in clips if clip not in absent])

    remarks = {f"{kind} (not a fault)": lines for kind, lines in remarks.items()}
    for kind, lines in (faults | remarks).items():
        if lines:
            shown = lines if name_all else lines[:MOST_NAMED]
            print(f"\n{kind}: {len(lines):,}", *(f"  {printable(x)}" for x in shown), sep="\n")
            if len(shown) < len(lines):
                print(f"  and {len(lines) - len(shown):,} more (--all names them)")
    if clips and len(missing) == len(clips):
        print(
            "\nNo audio was found. Paths are relative to the manifest; for Clotho's or AudioCaps' "
            "own files, `simtl data` writes a manifest."
        )
    if any(faults.values()):
        raise typer.Exit(1)
    print("\nNo faults found." if audio else "\nNo faults found. The audio was not opened.")


def _summarise(clips: Sequence["Clip"], missing: Sequence["Clip"]) -> None:
    from simtl.manifest import SPLITS, fold_order

    parts = {split or "(none)": [c for c in clips if c.split == split] for split in (*SPLITS, None)}
    for fold in fold_order({clip.fold for clip in clips if clip.fold}):
        parts[f"fold {fold}"] = [clip for clip in clips if clip.fold == fold]
    absent = set(map(id, missing))  # hashing a path is slow
    rows = [["split", "clips", "captions", "labels", "groups", "missing audio"]]
    for name, chosen in parts.items():
        if chosen:
            counts = (
                len(chosen),
                sum(len(clip.captions) for clip in chosen),
                len({label for clip in chosen for label in clip.labels}),
                len({clip.group for clip in chosen if clip.group}),
                sum(id(clip) in absent for clip in chosen),
            )
            rows.append([name, *(f"{count:,}" for count in counts)])
    print_table(rows)


def _label_faults(clips: Sequence["Clip"]) -> dict[str, list[str]]:
    from simtl.manifest import labels

    return {
        "Classes that are spelled almost alike": labels.misspelt_classes(clips),
        "Classes absent from a split": labels.classes_absent_from_splits(clips),
        "Classes in one fold only": labels.classes_absent_from_folds(clips)[0],
    }


def _fold_remarks(clips: Sequence["Clip"]) -> dict[str, list[str]]:
    from simtl.manifest import groups_across_folds, labels

    return {
        "Groups in more than one fold": [
            f"{group}: {' and '.join(folds)}" for group, folds in groups_across_folds(clips).items()
        ],
        "Classes absent from a fold": labels.classes_absent_from_folds(clips)[1],
    }


def _audio_faults(clips: Sequence["Clip"]) -> dict[str, list[str]]:
    from simtl.data.identity import unreadable_audio
    from simtl.data.leaks import SAME_AUDIO, SAME_RECORDING, leaks_across

    unreadable, leaks = unreadable_audio(clips), leaks_across(clips)

    def pairs(kind: str, sign: str) -> list[str]:
        chosen = (leak for leak in leaks if leak.kind == kind)
        return [f"{_described(leak.first)} {sign} {_described(leak.second)}" for leak in chosen]

    return {
        "Unreadable audio": [str(error) for error in unreadable],
        "The same audio in two splits": pairs(SAME_AUDIO, "="),
        "The same recording in two splits, encoded again or cut": pairs(SAME_RECORDING, "~"),
    }


def _described(clip: "Clip") -> str:
    return f"{clip.name} ({clip.split})" if clip.split else clip.name
