"""`simtl test`: caption a manifest's held-out clips, and score the captions."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simtl.cli import Failures, options
from simtl.cli.compare import ReportOption
from simtl.cli.scores import JsonOption, MetricsOption, parse_metrics, show_scores
from simtl.errors import SimtlError
from simtl.progress import note, printable

if TYPE_CHECKING:
    from simtl.evaluation.testing import Report


def test(
    manifest: Annotated[Path, typer.Argument(help="Clips and their captions.")],
    settings: options.SettingsArgument = None,
    model: options.ModelsOption = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the predictions as CSV.")
    ] = None,
    page: ReportOption = None,
    overwrite: options.OverwriteOption = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Accept a score on only the clips with usable audio.")
    ] = False,
    examples: Annotated[int, typer.Option(min=0, help="Print this many beside the truth.")] = 0,
    metrics: MetricsOption = None,
    retrieval: Annotated[
        bool, typer.Option("--retrieval", help="Also find clips by caption, and captions by clip.")
    ] = False,
    as_json: JsonOption = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    beams: options.BeamsOption = None,
    encoder_weights: options.WeightsOption = None,
    text_encoder: options.TextEncoderOption = None,
    clip_column: options.ClipColumnOption = None,
    caption_column: options.CaptionColumnOption = None,
) -> None:
    """Caption a manifest's held-out clips and score the captions."""
    from simtl.evaluation.error_report import check_page
    from simtl.evaluation.systems import check_predictions

    names, decoding, models = (
        parse_metrics(metrics),
        options.decoding(settings),
        options.models(model),
    )
    output = output and check_predictions(output, overwrite)
    page = page and check_page(page, overwrite)
    if retrieval and len(models) > 1:
        raise SimtlError("--retrieval compares one model's embeddings: give --model once")

    from simtl.captioning import load  # after the checks, as it imports torch
    from simtl.evaluation.testing import score_manifest

    captioner = load(
        models,
        device=device,
        precision=precision,
        decoding=decoding,
        beams=beams,
        encoder_weights=encoder_weights,
        text_encoder=text_encoder,
    )
    if text_encoder and not (retrieval or captioner.generator.decoding.rerank):
        raise SimtlError("captions need no text encoder: add --retrieval, or leave it out")
    columns = clip_column, caption_column
    report = score_manifest(captioner, manifest, split.lower(), names, *columns, retrieval)
    for clip, caption in zip(report.clips[:examples], report.captions, strict=False):
        lines = (clip.name, f"  model: {caption}", f"  truth: {clip.captions[0]}", "")
        print(*map(printable, lines), sep="\n", file=sys.stderr if as_json else sys.stdout)
    failures = Failures()
    show_report(report, failures, as_json, partial=partial)
    if output:
        report.save_predictions(output, overwrite)
    if page:
        _save_page(page, report, models, overwrite)
    raise typer.Exit(failures.status)


def show_report(
    report: "Report",
    failures: Failures,
    as_json: bool = False,
    *,
    partial: bool = False,
    fix: str = "--partial",
) -> None:
    """A score on fewer clips than were listed is a failure, unless it is `partial` on purpose."""
    for error in report.errors:
        note(f"left out: {error}")
    show_scores(
        report.scores, as_json, report.yardsticks, report.listed, report.notes, report.retrieval
    )
    if len(report.clips) < report.listed and not partial:
        failures.add(too_few_clips(len(report.clips), report.listed, fix))


def too_few_clips(scored: int, listed: int, fix: str) -> SimtlError:
    return SimtlError(
        f"only {scored:,} of {listed:,} clips have usable audio: "
        f"restore the others, or add {fix} to accept a score on these"
    )


def _save_page(path: Path, report: "Report", models: list[str], overwrite: bool) -> None:
    from simtl.evaluation.comparison import System, compare_systems
    from simtl.evaluation.error_report import Captions, save_page
    from simtl.evaluation.systems import short_names

    system = System(" + ".join(short_names(list(map(Path, models)))), [report.scores])
    comparison = compare_systems([system], report.yardsticks, report.listed)
    captions = Captions(report.captions, report.scores)
    save_page(path, comparison, report.clips, [captions], report.notes, overwrite)
