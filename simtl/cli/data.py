"""`simtl data`: datasets as manifests."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.errors import SimtlError, attempt, some_of
from simtl.files import check_output, write_output
from simtl.progress import note, printable

if TYPE_CHECKING:
    from simtl.manifest import Clip

data = typer.Typer(help="Get or compose a dataset, and write its manifest.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where the dataset is, or should go.")]
Offline = Annotated[bool, typer.Option("--offline", help="Use only what DIR already holds.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is already there.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="The manifest. [default: a file in DIR]")
]


@data.command()
def clotho(
    folder: Folder,
    offline: Offline = False,
    output: Output = None,
    dcase_test: Annotated[
        bool, typer.Option("--dcase-test", help="DCASE's caption-less test set instead.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Download, verify and unpack what DIR lacks of Clotho v2.1."""
    from simtl.data import prepare_clotho, prepare_dcase_test

    prepare = prepare_dcase_test if dcase_test else prepare_clotho
    name = "clotho-dcase-test.csv" if dcase_test else "clotho.csv"
    _save(lambda local: prepare(folder, local), offline, output or folder / name, overwrite)


@data.command()
def audiocaps(
    folder: Folder,
    offline: Offline = False,
    output: Output = None,
    version: Annotated[int, typer.Option(help="1 or 2.")] = 1,
    youtube: Annotated[
        bool, typer.Option("--youtube", help="Fetch missing clips with yt-dlp.")
    ] = False,
    cookies: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A browser's cookies, for --youtube.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Download AudioCaps' captions and match them with the audio in DIR."""
    from simtl.data import prepare_audiocaps

    def prepare(local: bool) -> "list[Clip]":
        if local and not offline:
            return prepare_audiocaps(folder, local, version)
        return prepare_audiocaps(folder, offline, version, youtube, cookies)

    name = "audiocaps.csv" if version == 1 else f"audiocaps{version}.csv"
    missing = _save(prepare, offline, output or folder / name, overwrite)
    if missing and not youtube:
        note(f"to add audio, put it anywhere under {folder}, or run with --youtube")


@data.command()
def scenes(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write.")],
    manifest: Annotated[
        Path | None, typer.Argument(help="Labelled clips. [default: synthesised sounds]")
    ] = None,
    train: Annotated[int, typer.Option(help="Training scenes.")] = 400,
    val: Annotated[int, typer.Option(help="Validation scenes.")] = 50,
    test: Annotated[int, typer.Option(help="Test scenes.")] = 50,
    seed: Annotated[int, typer.Option(help="The same seed gives the same scenes.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Compose 10 s scenes with rule-built captions."""
    from simtl.data import compose_scenes

    clips = compose_scenes(output, manifest, train, val, test, seed, overwrite)
    print(printable(f"wrote {output / 'manifest.csv'}: {len(clips):,} scenes, rule-built captions"))


def _save(
    prepare: "Callable[[bool], list[Clip]]", offline: bool, output: Path, overwrite: bool
) -> int:
    """Write the manifest and count each split's audio. Returns how many clips have none."""
    from simtl.manifest import SPLITS, missing_audio, write_manifest

    def write(clips: "list[Clip]") -> None:
        with write_output(output, overwrite) as scratch:
            write_manifest(clips, scratch)

    output = check_output(output, overwrite=True)
    if output.exists() and not (overwrite or offline):
        # Before hours of downloading. A manifest that is just what the folder gives now has no
        # corrections in it, so the same command continues a stopped download.
        present = attempt(prepare, True)
        if isinstance(present, SimtlError):
            check_output(output, overwrite)
        else:
            write(present)
    write(clips := prepare(offline))
    missing = missing_audio(clips)
    for split in SPLITS:
        if total := sum(clip.split == split for clip in clips):
            names = [clip.name for clip in missing if clip.split == split]
            lack = f"; {len(names):,} missing: {some_of(names, 3)}" if names else ""
            print(printable(f"{split}: {total - len(names):,} of {total:,} clips have audio{lack}"))
    print(printable(f"wrote {output}"))
    return len(missing)
