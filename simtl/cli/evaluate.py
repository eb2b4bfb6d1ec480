"""`simtl evaluate`: score any system's predictions."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli.output import check_output
from simtl.cli.scores import JsonOption, MetricsOption, parse_metrics, show_scores
from simtl.errors import SimtlError, some_of
from simtl.files import expand

if TYPE_CHECKING:
    from simtl.metrics import Scores

ReferencesArgument = Annotated[
    Path, typer.Argument(help="A manifest, a dataset's caption file, JSON Lines or COCO JSON.")
]
SplitOption = Annotated[
    str | None,
    typer.Option(help="The manifest's split. By default, the one where the predictions lie."),
]
IntersectionOption = Annotated[
    bool, typer.Option("--intersection", help="Leave out clips that are on one side only.")
]


def evaluate(
    predictions: Annotated[
        Path, typer.Argument(help="file_name,caption_predicted; or JSON Lines, or COCO JSON.")
    ],
    references: ReferencesArgument,
    metrics: MetricsOption = None,
    split: SplitOption = None,
    intersection: IntersectionOption = False,
    yardsticks: Annotated[
        bool, typer.Option("--yardsticks", help="Also score a constant caption and a person.")
    ] = False,
    per_clip: Annotated[
        Path | None, typer.Option(help="Write each clip's scores to this CSV file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score predicted captions against references, with 95% intervals."""
    from simtl import manifest
    from simtl import metrics as scoring

    names = parse_metrics(metrics)
    joined = manifest.join([predictions], references, split, intersection)
    heading = f"file_name,caption_predicted(,({'|'.join(scoring.METRICS)}))+$"
    if per_clip := check_output(per_clip, "--per-clip", re.compile(heading.encode())):
        for given in (predictions, references):
            if per_clip.exists() and per_clip.samefile(expand(given)):
                raise SimtlError(f"--per-clip would overwrite {given}: choose another file")
    [captions] = joined.predictions
    scores = scoring.evaluate(captions, joined.references, names)
    sticks = scoring.yardsticks(joined.references, None, list(scores.corpus)) if yardsticks else []
    notes = [*joined.notes, *empty_predictions(predictions, captions)]
    show_scores(scores, as_json, sticks, joined.listed, notes)
    if per_clip:
        _save_per_clip(per_clip, captions, scores)


def empty_predictions(path: Path, captions: Mapping[str, str]) -> list[str]:
    empty = [name for name, caption in captions.items() if not any(map(str.isalnum, caption))]
    return [f"{path.name}: empty, and scored as such: {some_of(empty)}."] if empty else []


def _save_per_clip(path: Path, captions: Mapping[str, str], scores: "Scores") -> None:
    from simtl.manifest.writing import inert_path, inert_text, save_rows

    columns = [values.tolist() for values in scores.per_clip.values()]
    rows = zip(map(inert_path, captions), map(inert_text, captions.values()), *columns, strict=True)
    save_rows([("file_name", "caption_predicted", *scores.per_clip), *rows], path)
