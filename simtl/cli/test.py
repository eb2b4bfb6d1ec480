"""`simtl test`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli import model_options as options
from simtl.cli.failures import Failures
from simtl.cli.output import check_output
from simtl.cli.scores import JsonOption, MetricsOption, parse_metrics, show_scores
from simtl.progress import printable

if TYPE_CHECKING:
    from simtl.evaluation.testing import Report


def test(
    manifest: Annotated[Path, typer.Argument(help="Clips and their captions.")],
    model: options.ModelOption,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the predictions as CSV.")
    ] = None,
    examples: Annotated[int, typer.Option(min=0, help="Print this many beside the truth.")] = 0,
    metrics: MetricsOption = None,
    as_json: JsonOption = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    beams: options.BeamsOption = None,
    encoder_weights: options.WeightsOption = None,
) -> None:
    """Caption a manifest's held-out clips and score the captions."""
    from simtl.captioning import load
    from simtl.evaluation.testing import score_manifest

    names, output = parse_metrics(metrics), check_output(output)
    captioner = load(
        model, device=device, precision=precision, beams=beams, encoder_weights=encoder_weights
    )
    report = score_manifest(captioner, manifest, split.lower(), names)
    if output:
        report.save_predictions(output)
    for clip, caption in zip(report.clips[:examples], report.captions, strict=False):
        lines = (clip.name, f"  model: {caption}", f"  truth: {clip.captions[0]}", "")
        print(*map(printable, lines), sep="\n", file=sys.stderr if as_json else sys.stdout)
    failures = Failures()
    show_report(report, failures, as_json)
    raise typer.Exit(bool(failures.count))


def show_report(report: "Report", failures: Failures, as_json: bool = False) -> None:
    for error in report.errors:
        failures.add(error)
    show_scores(report.scores, as_json, report.yardsticks, report.listed, report.notes)
