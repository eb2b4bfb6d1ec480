"""Captions and timelines as text, CSV, JSON Lines or subtitles, written as they come."""

import html
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TextIO

from simtl.captioning.results import Caption, Cue, times_and_caption
from simtl.manifest import write_predictions
from simtl.manifest.writing import inert_path, inert_text, write_rows
from simtl.progress import printable

Named = Iterable[tuple[str, Caption | Cue]]
READABLE_SECONDS = 1.0  # the least time that a subtitle stays up
# SRT has no escapes, and players obey <i>, {\an8} and \N. These look alike and mean nothing.
SRT_LOOKALIKES = str.maketrans("<>{}\\", "＜＞｛｝＼")


@dataclass(frozen=True)
class Layout:
    timed: bool = False
    top: int = 1  # captions for each clip or cue


def clock(seconds: float, point: str = ".") -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}".replace(".", point)


def write_text(results: Named, stream: TextIO, layout: Layout) -> None:
    for name, times, _, caption in _rows(results, layout):
        score = [f"{caption.score:.3f}"] if layout.top > 1 else []
        cells = [printable(name), *map(clock, times), printable(caption.text), *score]
        stream.write("\t".join(cells) + "\n")


def write_csv(results: Named, stream: TextIO, layout: Layout) -> None:
    """DCASE's file if there is one caption a clip; otherwise a table meant for spreadsheets."""
    rows = _rows(results, layout)
    if layout == Layout():
        write_predictions(((name, caption.text) for name, _, _, caption in rows), stream)
        return
    header = ["file_name", *(["start", "end"] if layout.timed else []), "rank", "caption", "score"]
    cells = (
        [inert_path(name), *times, rank, inert_text(caption.text), f"{caption.score:.4f}"]
        for name, times, rank, caption in rows
    )
    write_rows(chain([header], cells), stream)


def write_jsonl(results: Named, stream: TextIO, layout: Layout) -> None:
    def fields(caption: Caption) -> dict[str, object]:
        return {"caption_predicted": caption.text, "score": caption.score}

    for name, result in results:
        times, caption = times_and_caption(result)
        record = {"file_name": name, **dict(zip(("start", "end"), times, strict=False))}
        record |= fields(caption)
        if layout.top > 1:
            record["alternatives"] = [fields(other) for other in caption.top(layout.top)[1:]]
        stream.write(json.dumps(record) + "\n")


def write_srt(results: Named, stream: TextIO, layout: Layout) -> None:
    for number, (span, text) in enumerate(_subtitles(results, ","), 1):
        stream.write(f"{number}\n{span}\n{text.translate(SRT_LOOKALIKES)}\n\n")


def write_vtt(results: Named, stream: TextIO, layout: Layout) -> None:
    stream.write("WEBVTT\n\n")
    for span, text in _subtitles(results, "."):
        stream.write(f"{span}\n{html.escape(text, quote=False)}\n\n")


WRITERS: dict[str, Callable[[Named, TextIO, Layout], None]] = {
    "text": write_text,
    "csv": write_csv,
    "jsonl": write_jsonl,
    "srt": write_srt,
    "vtt": write_vtt,
}
SUBTITLES = ("srt", "vtt")


def _rows(results: Named, layout: Layout) -> Iterator[tuple[str, list[float], int, Caption]]:
    for name, result in results:
        times, best = times_and_caption(result)
        for rank, caption in enumerate(best.top(layout.top), 1):
            yield name, times, rank, caption


def _subtitles(results: Named, point: str) -> Iterator[tuple[str, str]]:
    for _, cue in results:
        assert isinstance(cue, Cue)
        end = max(cue.end, cue.start + READABLE_SECONDS)
        yield f"{clock(cue.start, point)} --> {clock(end, point)}", printable(cue.text)
