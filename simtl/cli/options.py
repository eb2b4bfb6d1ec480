"""The options that several commands share: of a trained model, and of a table of clips."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated

import typer

from simtl.errors import SimtlError


def _make_current(device: str) -> str:
    """What is not told a device, such as a metric's model, then keeps off the other GPUs too."""
    if device.startswith("cuda:"):
        import torch

        from simtl.hardware import choose_hardware

        torch.cuda.set_device(choose_hardware(device).device)
    return device


DECODING = "decoding."

ModelsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--model",
        help="builtin (the default), builtin-whisper, a folder that `simtl train` wrote, or a "
        "Hugging Face id. Repeat it for an ensemble.",
        metavar="MODEL",
    ),
]
SettingsArgument = Annotated[
    list[str] | None,
    typer.Argument(help="Such as decoding.samples=16.", metavar="[decoding.KEY=VALUE]..."),
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace an output that already exists.")
]
DeviceOption = Annotated[
    str, typer.Option("--device", help="auto, cpu, cuda, cuda:N or mps.", callback=_make_current)
]
PrecisionOption = Annotated[
    str, typer.Option("--precision", help="auto, fp32, bf16 or, on a CPU, int8.")
]
BeamsOption = Annotated[int | None, typer.Option("--beams", help="By default, as in training.")]
WeightsOption = Annotated[
    str | None,
    typer.Option(
        "--encoder-weights", help="Where the audio encoder's weights now lie.", metavar="PATH"
    ),
]
TextEncoderOption = Annotated[
    str | None, typer.Option(help="Where the text encoder now lies.", metavar="PATH")
]
WindowOption = Annotated[
    float | None, typer.Option("--window", help="The longest moment in seconds; by default, 10.")
]
QuietOption = Annotated[
    float | None,
    typer.Option(
        "--quiet-db", help="A steady level below this is silence; by default, only hiss is."
    ),
]
TrackOption = Annotated[
    int | None,
    typer.Option(
        "--track",
        min=1,
        help="Which sound track of each file, from 1. By default, the one that plays.",
    ),
]
ReferencesArgument = Annotated[
    Path, typer.Argument(help="A manifest or a dataset's caption file: CSV, JSON or JSON Lines.")
]
ClipColumnOption = Annotated[
    str | None,
    typer.Option(
        help="The column that names the clip, if it has an unusual name. A,B where files differ.",
        metavar="NAME",
    ),
]
CaptionColumnOption = Annotated[
    str | None,
    typer.Option(
        help="The column of reference captions, if it has an unusual name. A,B for several.",
        metavar="NAME",
    ),
]
PredictionColumnOption = Annotated[
    str | None,
    typer.Option(
        help="The column of predicted captions, if it has an unusual name.", metavar="NAME"
    ),
]
SplitOption = Annotated[
    str | None,
    typer.Option(help="The manifest's split. By default the predictions' own, or else test."),
]
PartialOption = Annotated[
    bool, typer.Option("--partial", help="Score the clips that are there, though some are not.")
]


def given(**settings: float | None) -> dict[str, float]:
    return {name: value for name, value in settings.items() if value is not None}


def choose_format(form: str | None, output: Path | None, formats: Collection[str]) -> str:
    """The one asked for, or else the one that the output is named after, or else text."""
    suffix = output.suffix[1:].lower() if output else ""
    form = form.lower() if form else suffix if suffix in formats else "text"
    if form not in formats:
        raise SimtlError(f"unknown format '{form}': choose one of {', '.join(formats)}")
    return form


def models(option: list[str] | None) -> list[str]:
    return option or ["builtin"]


def split_decoding(arguments: Iterable[str]) -> tuple[list[str], dict[str, str]]:
    """The other arguments, and the `decoding.KEY=VALUE` among them as `load` takes them."""
    others, changes = [], dict[str, str]()
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not (equals and name.startswith(DECODING)):
            others.append(argument)
        elif changes.setdefault(name.removeprefix(DECODING), value) != value:
            raise SimtlError(f"{name} is given twice, with different values: give it once")
    return others, changes


def decoding(arguments: list[str] | None) -> dict[str, str]:
    """A `SettingsArgument`, as `load` takes it."""
    others, changes = split_decoding(arguments or [])
    if others:
        raise SimtlError(f"'{others[0]}' is not a decoding setting: write decoding.KEY=VALUE")
    return changes
