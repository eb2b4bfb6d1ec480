"""`simtl evaluate`: score any system's predictions."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli import options
from simtl.cli.scores import JsonOption, MetricsOption, parse_metrics, show_scores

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
    from simtl.evaluation import systems

    names = parse_metrics(metrics)
    per_clip = per_clip and systems.check_predictions(per_clip, overwrite, "--per-clip")
    columns = clip_column, caption_column, prediction_column
    joined = manifest.join([predictions], references, split, partial, *columns)
    [captions] = joined.predictions
    origin = systems.read_origin(predictions)
    scores = scoring.evaluate(captions, joined.references, names)
    scores = scores.made_by(origin.model, origin.warnings)
    baselines = (
        scoring.yardsticks(joined.references, None, list(scores.corpus)) if yardsticks else []
    )
    notes = [*joined.notes, *systems.empty_predictions(predictions, captions)]
    show_scores(scores, as_json, baselines, joined.listed, notes)
    if per_clip:
        systems.save_predictions(per_clip, _per_clip(captions, scores), scores, overwrite)


def _per_clip(captions: Mapping[str, str], scores: "Scores") -> str:
    from simtl.manifest.writing import inert_path, inert_text, write_rows

    columns = [values.tolist() for values in scores.per_clip.values()]
    rows = zip(map(inert_path, captions), map(inert_text, captions.values()), *columns, strict=True)
    write_rows(
        [("file_name", "caption_predicted", *scores.per_clip), *rows], table := io.StringIO()
    )
    return table.getvalue()
