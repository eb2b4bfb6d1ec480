"""`simtl evaluate`: score any system's predictions."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli import options
from simtl.cli.scores import JsonOption, MetricsOption, parse_metrics, show_scores
from simtl.errors import some_of
from simtl.files import check_output, refuse_as_output, write_output

if TYPE_CHECKING:
    from simtl.metrics import Scores


def evaluate(
    predictions: Annotated[
        Path, typer.Argument(help="Each clip's name and caption: CSV, JSON or JSON Lines.")
    ],
    references: options.ReferencesArgument,
    metrics: MetricsOption = None,
    split: options.SplitOption = None,
    partial: options.PartialOption = False,
    yardsticks: Annotated[
        bool, typer.Option("--yardsticks", help="Also score a constant caption and a person.")
    ] = False,
    per_clip: Annotated[
        Path | None, typer.Option(help="Write each clip's scores to this CSV file.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the --per-clip file if it exists.")
    ] = False,
    as_json: JsonOption = False,
    clip_column: options.ClipColumnOption = None,
    caption_column: options.CaptionColumnOption = None,
    prediction_column: options.PredictionColumnOption = None,
) -> None:
    """Score predicted captions against references, with 95% intervals."""
    from simtl import manifest
    from simtl import metrics as scoring

    names = parse_metrics(metrics)
    if per_clip:
        refuse_as_output(per_clip, [predictions, references], "--per-clip")
        per_clip = check_output(per_clip, overwrite, "--per-clip")
    columns = clip_column, caption_column, prediction_column
    joined = manifest.join([predictions], references, split, partial, *columns)
    [captions] = joined.predictions
    scores = scoring.evaluate(captions, joined.references, names)
    baselines = (
        scoring.yardsticks(joined.references, None, list(scores.corpus)) if yardsticks else []
    )
    notes = [*joined.notes, *empty_predictions(predictions, captions)]
    show_scores(scores, as_json, baselines, joined.listed, notes)
    if per_clip:
        with write_output(per_clip, overwrite) as scratch:
            _save_per_clip(scratch, captions, scores)


def empty_predictions(path: Path, captions: Mapping[str, str]) -> list[str]:
    empty = [name for name, caption in captions.items() if not any(map(str.isalnum, caption))]
    return [f"{path.name}: empty, and scored as such: {some_of(empty)}."] if empty else []


def _save_per_clip(path: Path, captions: Mapping[str, str], scores: "Scores") -> None:
    from simtl.manifest.writing import inert_path, inert_text, save_rows

    columns = [values.tolist() for values in scores.per_clip.values()]
    rows = zip(map(inert_path, captions), map(inert_text, captions.values()), *columns, strict=True)
    save_rows([("file_name", "caption_predicted", *scores.per_clip), *rows], path)
