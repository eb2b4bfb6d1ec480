"""Progress and notes, on standard error. Users' text is shown as text."""

import re
import sys
import time
from collections.abc import Generator, Iterable, Sized
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")
LINE_SECONDS = 30
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line, with whatever a terminal would obey spelled out instead."""
    return CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def note(message: object) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def track(
    items: Iterable[Item], description: str, total: int | None = None
) -> Generator[Item, None, None]:
    """Iterate behind a progress bar or, in a log file, with a line every half minute."""
    if not sys.stderr.isatty():
        yield from _in_lines(items, description, len(items) if isinstance(items, Sized) else total)
        return
    from rich import console, markup, progress

    # By default Rich takes over standard output too, even where that is a file of results.
    with progress.Progress(
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        yield from bar.track(items, total, description=markup.escape(printable(description)))


def _in_lines(
    items: Iterable[Item], description: str, total: int | None
) -> Generator[Item, None, None]:
    began = shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - shown >= LINE_SECONDS:
            shown, rest = now, ""
            if total:
                left = timedelta(seconds=round((now - began) / done * (total - done)))
                rest = f" of {total:,}, about {left} left"
            note(f"{description}: {done:,}{rest}")
