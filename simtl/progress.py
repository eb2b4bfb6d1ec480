"""Progress and notes, on standard error. Users' text is shown as text."""

import re
import sys
from collections.abc import Generator, Iterable
from typing import TypeVar

Item = TypeVar("Item")
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line, with whatever a terminal would obey spelled out instead."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def note(message: object) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def track(
    items: Iterable[Item], description: str, total: int | None = None
) -> Generator[Item, None, None]:
    """Iterate behind a progress bar, where someone is watching."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich import console, markup, progress

    # By default Rich takes over standard output too, even where that is a file of results.
    with progress.Progress(
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        yield from bar.track(items, total, description=markup.escape(printable(description)))
