"""`simtl cache`: what the cache takes on disk, and freeing it."""

from typing import Annotated

import typer

from simtl.cli.scores import print_table
from simtl.files import cache_dir
from simtl.progress import note, printable


def cache(
    free: Annotated[
        bool,
        typer.Option(
            "--prune", help="Delete what belongs to deleted recordings, or lay unused for 30 days."
        ),
    ] = False,
) -> None:
    """Show the cache's size on disk, by kind."""
    from simtl.files.pruning import disk_usage, prune

    if free:
        before = disk_usage(cache_dir())[1]
        prune()
        note(f"freed {max(0, before - disk_usage(cache_dir())[1]) / 1e6:,.1f} MB")
    kinds = {printable(kind.name): disk_usage(kind) for kind in sorted(cache_dir().glob("*/"))}
    kinds["total"] = sum(n for n, _ in kinds.values()), sum(size for _, size in kinds.values())
    print(printable(cache_dir()))
    rows = ([kind, f"{files:,}", f"{size / 1e6:,.1f}"] for kind, (files, size) in kinds.items())
    print_table([["kind", "files", "MB"], *rows])
