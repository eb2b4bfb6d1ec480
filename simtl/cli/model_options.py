"""The options of every command that opens a trained model."""

from pathlib import Path
from typing import Annotated

import typer

ModelOption = Annotated[
    Path, typer.Option("--model", help="A model folder, as `simtl train` writes.", metavar="DIR")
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
