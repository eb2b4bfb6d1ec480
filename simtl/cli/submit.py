"""`simtl submit`: the files of a submission to DCASE."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from simtl.cli import options
from simtl.cli.scores import print_table
from simtl.files import check_output, expand, save_output
from simtl.progress import note


def submit(
    manifest: Annotated[
        Path, typer.Argument(help="The clips to caption. Captions are not needed.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="Its name is the submission's label, as in Name_Institute_task6_1.",
            metavar="FOLDER",
        ),
    ],
    settings: options.SettingsArgument = None,
    model: options.ModelsOption = None,
    overwrite: options.OverwriteOption = False,
    device: options.DeviceOption = "auto",
    precision: options.PrecisionOption = "auto",
    beams: options.BeamsOption = None,
    encoder_weights: options.WeightsOption = None,
    text_encoder: options.TextEncoderOption = None,
    clip_column: options.ClipColumnOption = None,
) -> None:
    """Write the CSV and YAML of DCASE 2024, its last captioning task, with parameters and MACs."""
    from simtl.manifest import read_manifest

    decoding, folder = options.decoding(settings), expand(output)
    label = folder.resolve().name
    files = [
        check_output(folder / f"{label}.{end}", overwrite) for end in ("output.csv", "meta.yaml")
    ]
    listed = read_manifest(manifest, clip_column=clip_column)

    from simtl.captioning import load  # after the checks, as it imports torch
    from simtl.evaluation.submission import (
        EDITION,
        measure,
        metadata_yaml,
        output_csv,
        submitted_clips,
    )

    clips = submitted_clips(listed, manifest)
    open_model = partial(
        load,
        options.models(model),
        decoding=decoding,
        beams=beams,
        encoder_weights=encoder_weights,
        text_encoder=text_encoder,
    )
    captions = output_csv(open_model(device=device, precision=precision), clips)
    plain = open_model(device="cpu", precision="fp32", accelerate=False)
    complexity = measure(plain, [*clips.values(), *listed])
    folders = [expand(name).absolute() for name in options.models(model)]
    texts = captions, metadata_yaml(plain, label, complexity, folders)
    for file, text in zip(files, texts, strict=True):
        save_output(file, text, overwrite)
    counts = {
        "clips": len(clips),
        "learned parameters": complexity.learned_parameters,
        "frozen parameters": complexity.frozen_parameters,
        f"MACs for {complexity.audio}": complexity.encoder_macs + complexity.decoder_macs,
    }
    print_table([(title, f"{count:,}") for title, count in counts.items()])
    note(f"wrote {files[0]} and {files[1]}, whose null fields are yours to fill in")
    note(EDITION)
