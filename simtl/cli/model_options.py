"""The options of every command that opens a trained model."""

from typing import Annotated

import typer

ModelOption = Annotated[
    str,
    typer.Option(
        "--model", help="A folder that `simtl train` wrote, or a Hugging Face id.", metavar="DIR"
    ),
]
DeviceOption = Annotated[str, typer.Option("--device", help="auto, cpu or cuda.")]
PrecisionOption = Annotated[str, typer.Option("--precision", help="auto, fp32 or bf16.")]
BeamsOption = Annotated[int | None, typer.Option("--beams", help="By default, as in training.")]
WeightsOption = Annotated[
    str | None,
    typer.Option(
        "--encoder-weights", help="Where the audio encoder's weights now lie.", metavar="PATH"
    ),
]
WindowOption = Annotated[
    float | None, typer.Option("--window", help="The longest moment in seconds; by default, 10.")
]
QuietOption = Annotated[
    float | None,
    typer.Option("--quiet-db", help="A steady level below this is silence; by default, -45."),
]


def given(**settings: float | None) -> dict[str, float]:
    return {name: value for name, value in settings.items() if value is not None}
