"""A timeline as HTML. Every name and caption goes through `_text`."""

import base64
import html
import io
from collections.abc import Sequence
from pathlib import PurePath

from simtl.captioning import Cue
from simtl.captioning.formats import WRITERS, Layout, clock
from simtl.progress import printable

SHOWN = 3  # captions for each cue
DOWNLOADS = {"srt": "SRT", "vtt": "WebVTT", "csv": "CSV"}
TEMPLATE_MARKS = {ord(mark): f"&#{ord(mark)};" for mark in "${}`"}  # Gradio's HTML is a template


def show_error(message: object) -> str:
    return f'<p class="refusal" role="alert">{_text(message)}</p>'


def show_timeline(name: str, picture: bytes, seconds: float, cues: Sequence[Cue]) -> str:
    marks = "".join(
        f'<span style="left:{cue.start / seconds:.3%};width:{(cue.end - cue.start) / seconds:.3%}"'
        f' title="{_text(cue.text)}">{_text(cue.text)}</span>'
        for cue in cues
    )
    axis = "".join(f"<span>{_time(seconds * quarter / 4)}</span>" for quarter in range(5))
    figure = (
        f'<h2>{_text(name)}</h2><img alt="Spectrogram" src="{_inline(picture, "image/png")}">'
        f'<div class="cues" aria-hidden="true">{marks}</div><div class="axis">{axis}</div>'
    )
    if not cues:
        return f"{figure}<p>This recording is silent, so it has no captions.</p>"
    links = "".join(_download(name, cues, form) for form in DOWNLOADS)
    return (
        f'{figure}<p class="downloads">{links}</p><table><thead><tr><th>Time</th><th>Caption</th>'
        f"<th>Alternatives</th></tr></thead><tbody>{''.join(map(_row, cues))}</tbody></table>"
    )


def _row(cue: Cue) -> str:
    best, *others = (
        f"<span>{_text(caption.text)}</span> <small>{caption.score:.2f}</small>"
        for caption in cue.caption.top(SHOWN)
    )
    span = f"{_time(cue.start)} – {_time(cue.end)}"
    return f"<tr><td>{span}</td><td>{best}</td><td>{'<br>'.join(others)}</td></tr>"


def _download(name: str, cues: Sequence[Cue], form: str) -> str:
    """The link holds the file, so the server keeps no results."""
    stream = io.StringIO()
    WRITERS[form](((name, cue) for cue in cues), stream, Layout(timed=True, top=SHOWN))
    address = _inline(stream.getvalue().encode(errors="replace"), "application/octet-stream")
    file = _text(f"{PurePath(name).stem}.{form}")
    return f'<a download="{file}" href="{address}">Download {DOWNLOADS[form]}</a>'


def _time(seconds: float) -> str:
    return clock(round(seconds, 1)).removeprefix("00:")[:-2]


def _inline(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _text(value: object) -> str:
    return html.escape(printable(value)).translate(TEMPLATE_MARKS)
