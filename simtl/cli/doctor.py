"""`simtl doctor`: what is ready on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from simtl.cli.scores import figure, print_notes, print_table
from simtl.errors import SimtlError
from simtl.files import cache_dir
from simtl.progress import note, printable


def doctor(
    fetch: Annotated[
        bool, typer.Option("--fetch", help="Download what SPICE, SPIDEr-FL and FENSE lack.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check every metric against published per-clip values.")
    ] = False,
) -> None:
    """Say what is ready: the device, Java, the metrics' files and the caches."""
    from simtl.metrics.files import fetch_missing

    failures = fetch_missing() if fetch else []
    for failure in failures:
        note(f"error: {failure}")
    verified = _verify() if verify else _report()
    if failures or not verified:
        raise typer.Exit(1)


def _report() -> bool:
    for subject, state in (*_machine(), *_metrics(), *_caches()):
        print(printable(f"{subject:<18}{state}"))
    return True


def _machine() -> Iterator[tuple[str, str]]:
    import torch

    from simtl.hardware import choose_hardware
    from simtl.metrics.java import find_java, java_version

    try:
        yield "Device", f"{choose_hardware()}, PyTorch {torch.__version__}"
    except SimtlError as error:
        yield "Device", f"not ready: {error}"
    try:
        yield "Java", f"{java_version()}, {find_java()}"
    except SimtlError as error:
        yield "Java", f"missing: {error}"


def _metrics() -> Iterator[tuple[str, str]]:
    from simtl.metrics import METRICS, unavailable_reason

    for name, metric in METRICS.items():
        reason = unavailable_reason(name)
        if reason and metric.parts:
            reason = "needs " + " and ".join(
                METRICS[p].title for p in metric.parts if unavailable_reason(p)
            )
        ready = "fetches its model when it is first asked for" if metric.on_request else "ready"
        yield metric.title, f"not ready: {reason}" if reason else ready


def _caches() -> Iterator[tuple[str, str]]:
    from huggingface_hub.constants import HF_HUB_CACHE

    from simtl.metrics.files import scoring_folder

    yield "Scoring files", _describe(scoring_folder())
    yield "Cache", f"{_describe(cache_dir())} (`simtl cache` lists it by kind)"
    yield "Hugging Face", _describe(Path(HF_HUB_CACHE))
    for folder in sorted(Path(HF_HUB_CACHE).glob("models--*")):
        yield "", folder.name.removeprefix("models--").replace("--", "/")


def _describe(folder: Path) -> str:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return f"{folder}, {_size(folder)}" + ("" if os.access(nearest, os.W_OK) else ", read-only")


def _size(folder: Path) -> str:
    from simtl.files.pruning import disk_usage

    return f"{disk_usage(folder)[1] / 1e6:,.0f} MB"


def _verify() -> bool:
    """True only if every published metric ran and agreed."""
    from simtl.metrics import METRICS
    from simtl.metrics.published import check_against_published

    rows, skipped = [["mean over clips", "here", "published", "mean error", ""]], {}
    for name, agreement in check_against_published().items():
        if isinstance(agreement, str):
            skipped[name] = agreement
            continue
        values = figure(agreement.ours), figure(agreement.published), f"{agreement.error:.0e}"
        rows.append([METRICS[name].title, *values, "agrees" if agreement.holds else "DIFFERS"])
    print_table(rows)
    print_notes([], skipped)
    return not skipped and {row[-1] for row in rows[1:]} == {"agrees"}
