"""Captions and timelines as text, CSV, JSON Lines or subtitles, written as they come."""

import html
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TextIO

from simtl.captioning.results import SILENCE, Caption, Cue, times_and_caption
from simtl.progress import printable

SUBTITLES = ("srt", "vtt")
FORMATS = ("text", "csv", "jsonl", *SUBTITLES)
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


class Writer:
    """Writes each result as it is given, in one of FORMATS."""

    def __init__(self, stream: TextIO, form: str, layout: Layout) -> None:
        self.stream, self.form, self.layout = stream, form, layout
        self.begun, self.count = False, 0

    def begin(self) -> None:
        """Write the header, once."""
        if self.form == "vtt" and not self.begun:
            self.stream.write("WEBVTT\n\n")
        elif self.form == "csv" and not self.begun:
            table = [*["start", "end"] * self.layout.timed, "rank", "caption", "score"]
            self._row("file_name", *(["caption_predicted"] if self.layout == Layout() else table))
        self.begun = True

    def write(self, name: str, result: Caption | Cue) -> None:
        self.begin()
        self.count += 1
        times, best = times_and_caption(result)
        write = {"text": self._text, "csv": self._csv, "jsonl": self._jsonl}
        write.get(self.form, self._subtitle)(name, times, best.top(self.layout.top))

    def end(self, start: float = 0.0) -> None:
        """SRT has no header, and players refuse an empty file. So it says `silence` at `start`."""
        if self.form == "srt" and self.begun and not self.count:
            self.write("", Cue(start, start, SILENCE))

    def _text(self, name: str, times: list[float], captions: list[Caption]) -> None:
        for caption in captions:
            score = [f"{caption.score:.3f}"] if self.layout.top > 1 else []
            cells = [printable(name), *map(clock, times), printable(caption.text), *score]
            self.stream.write("\t".join(cells) + "\n")

    def _csv(self, name: str, times: list[float], captions: list[Caption]) -> None:
        """DCASE's file if there is one caption a clip; otherwise a table meant for spreadsheets."""
        from simtl.manifest.writing import inert_path, inert_text

        for rank, caption in enumerate(captions, 1):
            if self.layout == Layout():
                self._row(name, inert_text(caption.text))
            else:
                text, score = inert_text(caption.text), f"{caption.score:.4f}"
                self._row(inert_path(name), *times, rank, text, score)

    def _row(self, *cells: object) -> None:
        from simtl.manifest.writing import write_rows

        write_rows([cells], self.stream)

    def _jsonl(self, name: str, times: list[float], captions: list[Caption]) -> None:
        best, *others = ({"caption_predicted": c.text, "score": c.score} for c in captions)
        record = {"file_name": name, **dict(zip(("start", "end"), times, strict=False)), **best}
        if self.layout.top > 1:
            record["alternatives"] = others
        if captions[0].notes:
            record["notes"] = captions[0].notes
        self.stream.write(json.dumps(record) + "\n")

    def _subtitle(self, name: str, times: list[float], captions: list[Caption]) -> None:
        start, end = times[0], max(times[1], times[0] + READABLE_SECONDS)
        text = printable(captions[0].text)
        if self.form == "srt":
            span, text = (
                f"{clock(start, ',')} --> {clock(end, ',')}",
                text.translate(SRT_LOOKALIKES),
            )
            self.stream.write(f"{self.count}\n{span}\n{text}\n\n")
        else:
            self.stream.write(f"{clock(start)} --> {clock(end)}\n{html.escape(text, False)}\n\n")


def formatted(results: Iterable[tuple[str, Caption | Cue]], form: str, layout: Layout) -> str:
    writer = Writer(stream := io.StringIO(newline=""), form, layout)
    writer.begin()
    for name, result in results:
        writer.write(name, result)
    writer.end()
    return stream.getvalue()
