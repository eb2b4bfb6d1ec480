"""`simtl data`: datasets as manifests."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.errors import SimtlError, some_of
from simtl.files import expand
from simtl.progress import note, printable

if TYPE_CHECKING:
    from simtl.manifest import Clip

data = typer.Typer(help="Get or compose a dataset, and write its manifest.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where the dataset is, or should go.")]
Offline = Annotated[bool, typer.Option("--offline", help="Use only what DIR already holds.")]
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
) -> None:
    """Download, verify and unpack what DIR lacks of Clotho v2.1."""
    from simtl.data import prepare_clotho, prepare_dcase_test

    prepare = prepare_dcase_test if dcase_test else prepare_clotho
    name = "clotho-dcase-test.csv" if dcase_test else "clotho.csv"
    _save(lambda: prepare(folder, offline), output or folder / name)


@data.command()
def audiocaps(
    folder: Folder,
    offline: Offline = False,
    output: Output = None,
    version: Annotated[int, typer.Option(help="1 or 2.")] = 1,
    youtube: Annotated[
        bool, typer.Option("--youtube", help="Fetch missing clips with yt-dlp.")
    ] = False,
) -> None:
    """Download AudioCaps' captions and match them with the audio in DIR."""
    from simtl.data import prepare_audiocaps

    name = "audiocaps.csv" if version == 1 else f"audiocaps{version}.csv"
    missing = _save(
        lambda: prepare_audiocaps(folder, offline, version, youtube), output or folder / name
    )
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
    seed: int = 0,
) -> None:
    """Compose 10 s scenes with rule-built captions."""
    from simtl.data import compose_scenes

    clips = compose_scenes(output, manifest, train, val, test, seed)
    print(printable(f"wrote {output / 'manifest.csv'}: {len(clips):,} scenes, rule-built captions"))


def _save(prepare: Callable[[], "list[Clip]"], output: Path) -> int:
    """Write the manifest and count each split's audio. Returns how many clips have none."""
    from simtl.manifest import SPLITS, missing_audio, write_manifest

    output = expand(output)
    _refuse_overwriting(output)  # before hours of downloading
    clips = prepare()
    _refuse_overwriting(output)  # it may name a file that has just been downloaded
    try:
        write_manifest(clips, output)
    except OSError as error:
        raise SimtlError(
            f"{output} cannot be written ({error.strerror}): choose another place with -o"
        ) from error
    missing = missing_audio(clips)
    for split in SPLITS:
        if total := sum(clip.split == split for clip in clips):
            names = [clip.name for clip in missing if clip.split == split]
            lack = f"; {len(names):,} missing: {some_of(names, 3)}" if names else ""
            print(printable(f"{split}: {total - len(names):,} of {total:,} clips have audio{lack}"))
    print(printable(f"wrote {output}"))
    return len(missing)


def _refuse_overwriting(output: Path) -> None:
    if output.is_dir():
        raise SimtlError(f"{output} is a folder: give -o the manifest's file name")
    if output.is_file():
        with output.open("rb") as file:
            if file.read(5) not in (b"", b"path,"):
                raise SimtlError(f"{output} exists and is no manifest: choose another with -o")
