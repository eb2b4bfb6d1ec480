"""The page's parts, and what happens to a recording."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import gradio as gr

from simtl.audio import stream_audio
from simtl.captioning import Captioner
from simtl.captioning.windows import Windowing
from simtl.errors import SimtlError
from simtl.web.limits import Limits
from simtl.web.spectrogram import RATE, draw_spectrogram
from simtl.web.view import show_error, show_timeline

AT_ONCE, MOST_WAITING = 16, 64  # recordings
SWEEP_SECONDS, KEPT_SECONDS = 600, 3600  # for uploads


def build_page(captioner: Captioner, limits: Limits, windowing: Windowing) -> gr.Blocks:
    # Clients take turns at the model, a batch each, so a long recording holds up no short one.
    model = ThreadPoolExecutor(1)

    def describe(upload: str | None) -> str:
        if upload is None:
            return ""
        path = Path(upload)
        try:
            chunks = stream_audio(path, RATE, longest=60 * limits.minutes, timed=True)
            picture, seconds = draw_spectrogram(chunks)
            timeline = captioner.timeline(path, None, **asdict(windowing))
            cues = list(iter(lambda: model.submit(next, timeline, None).result(), None))
        except SimtlError as error:
            return show_error(str(error).replace(upload, path.name))
        return show_timeline(path.name, picture, seconds, cues)

    page = gr.Blocks(
        title="simtl", analytics_enabled=False, delete_cache=(SWEEP_SECONDS, KEPT_SECONDS)
    )
    with page:
        gr.Markdown(f"# simtl\nUpload or record a sound, {limits}, and read what happens in it.")
        audio = gr.Audio(
            sources=["upload", "microphone"],
            type="filepath",
            label="Recording",
            buttons=[],
            editable=False,
        )
        result = gr.HTML(elem_id="result", min_height=60, padding=False)
        audio.change(describe, audio, result, concurrency_limit=AT_ONCE, trigger_mode="always_last")
    page.queue(api_open=False, max_size=MOST_WAITING)
    return page
