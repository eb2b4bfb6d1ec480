"""`simtl audit`."""

from pathlib import Path
from typing import Annotated

import typer

from simtl.cli import options
from simtl.cli.scores import JsonOption
from simtl.progress import note, printable

MOST_NAMED = 10  # unreadable files; the report has more


def audit(
    manifest: Annotated[Path, typer.Argument(help="A manifest, or a dataset's folder.")],
    model: Annotated[
        str | None,
        typer.Option(help="A captioner's or a probe's folder, builtin, or a Hugging Face id."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The report; by default, MANIFEST-audit.html here."),
    ] = None,
    overwrite: options.OverwriteOption = False,
    by: Annotated[
        str | None, typer.Option(help="Score by this column; by default, domain.", metavar="COLUMN")
    ] = None,
    against: Annotated[
        list[Path] | None, typer.Option(help="Another dataset's manifest. May be repeated.")
    ] = None,
    unlabelled: Annotated[
        Path | None, typer.Option(help="A folder or manifest whose class prior is wanted.")
    ] = None,
    clips: Annotated[int, typer.Option(min=0, help="Intervene on up to this many clips.")] = 200,
    clip_column: options.ClipColumnOption = None,
    caption_column: options.CaptionColumnOption = None,
    as_json: JsonOption = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    encoder_weights: options.WeightsOption = None,
) -> None:
    """Look for leaks, shortcuts and shift, and write a report as HTML and JSON."""
    from simtl.audit import report, run

    named = manifest.stem or manifest.resolve().name  # a dataset's folder may be "."
    page, _ = report.report_files(output or f"{named}-audit.html", overwrite)
    result = run.audit(
        manifest,
        model,
        by=by,
        against=against or (),
        unlabelled=unlabelled,
        clips=clips,
        clip_column=clip_column,
        caption_column=caption_column,
        device=device,
        precision=precision,
        encoder_weights=encoder_weights,
    )
    if as_json:
        print(result.as_json(), end="")
    else:
        for finding in result.findings:
            print(f"{finding.level:14}{printable(finding.title)}")
            if finding.level != "clear":
                print(f"{'':14}{printable(finding.measured)}")
    for line in (*result.notes, *result.unreadable[:MOST_NAMED]):
        note(line)
    if result.unreadable:
        note(f"Unreadable files that were left out: {len(result.unreadable):,}.")
    note("Wrote {} and {}.".format(*report.save_report(result, page, overwrite)))
