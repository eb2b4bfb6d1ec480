"""Captions as text, DCASE's CSV or JSON Lines, written as they come."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from simtl.manifest import write_predictions
from simtl.progress import printable

if TYPE_CHECKING:
    from simtl.captioning.captioner import Caption

Named = Iterable[tuple[str, "Caption"]]


def write_text(captions: Named, stream: TextIO) -> None:
    for name, caption in captions:
        print(printable(name), printable(caption.text), sep="\t", file=stream, flush=True)


def write_csv(captions: Named, stream: TextIO) -> None:
    write_predictions(((name, caption.text) for name, caption in captions), stream)


def write_jsonl(captions: Named, stream: TextIO) -> None:
    for name, caption in captions:
        record = {"file_name": name, "caption_predicted": caption.text, "score": caption.score}
        print(json.dumps(record), file=stream, flush=True)


WRITERS: dict[str, Callable[[Named, TextIO], None]] = {
    "text": write_text,
    "csv": write_csv,
    "jsonl": write_jsonl,
}
# How each format begins, which tells an earlier result from a file that must not be replaced.
OPENINGS = {
    "text": re.compile(rb"[^\t\n]+\.\w+\t[^\t\n]*\n"),
    "csv": re.compile(rb"file_name,caption_predicted\r?\n"),
    "jsonl": re.compile(rb'\{"file_name": .*"caption_predicted"'),
}


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each file's own name, as DCASE wants it, unless two files share it."""
    uses = Counter(path.name for path in paths)
    return [path.name if uses[path.name] == 1 else os.fspath(path) for path in paths]
