"""What the page asks about a recording. Each job reports its `stage` and the `share` done."""

import base64
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import TypeVar

from simtl.audio.clips import stream_clip
from simtl.audio.track import HOW_TO_CHOOSE
from simtl.captioning import Captioner, Cue
from simtl.captioning.formats import Layout, formatted
from simtl.captioning.timeline import Windowing, merge
from simtl.progress import printable
from simtl.web.jobs import Job
from simtl.web.playback import copy_picture, copy_sound, inspect_media
from simtl.web.spectrogram import BANDS, RATE, Spectrogram
from simtl.web.uploads import Limits, Upload, Uploads

Item = TypeVar("Item")
SHOWN = 3  # captions for each cue
DOWNLOADS = ("srt", "vtt", "csv")
COPIERS = {"sound": copy_sound, "picture": copy_picture}


class Analysis:
    def __init__(
        self, captioner: Captioner, uploads: Uploads, limits: Limits, windowing: Windowing
    ) -> None:
        self.captioner, self.uploads, self.limits = captioner, uploads, limits
        # Clients take turns at the model, a small batch each, so none holds up another for long.
        self.model = ThreadPoolExecutor(1)
        self.options = asdict(windowing) | {"batch_size": captioner.generator.batch_size // 8 or 1}

    def timeline(self, upload: Upload) -> Job:
        """The spectrogram, then each cue as it is made or grows, then the files to download."""
        yield from self._read(upload)
        cues: list[Cue] = []
        for window in self._in_turns(self.captioner.caption_windows(upload.clip, **self.options)):
            cues[-1:] = merge([*cues[-1:], window])
            cue = cues[-1]
            captions = [
                {"text": printable(caption.text), "score": caption.score}
                for caption in cue.caption.top(SHOWN)
            ]
            yield {
                "stage": "captioning",
                "share": cue.end / upload.seconds,
                "cue": {"start": cue.start, "end": cue.end, "captions": captions},
            }
        yield {"result": {form: _formatted(upload.name, cues, form) for form in DOWNLOADS}}

    def search(self, upload: Upload, query: str) -> Job:
        """Every window with its similarity to the query, best first."""
        wanted = self.model.submit(self.captioner.embed_text, query).result().numpy()
        if not upload.seconds:
            yield from self._read(upload)
        if upload.embedded is None:
            windows = []
            for window in self._in_turns(self.captioner.embed_windows(upload.clip, **self.options)):
                windows.append(window)
                yield {"stage": "indexing", "share": window[1] / upload.seconds}
            upload.embedded = windows
        matches = [
            {"start": start, "end": end, "score": float(embedding @ wanted)}
            for start, end, embedding in upload.embedded
        ]
        yield {"result": sorted(matches, key=lambda match: -match["score"])}

    def convert(self, upload: Upload, part: str) -> Job:
        """A playable copy of the sound or the picture, which is then held as an upload is."""
        if not upload.seconds:
            yield from self._read(upload)
        copy = self.uploads.add(part)
        try:
            for done in COPIERS[part](upload.clip, copy.path, self.limits.seconds):
                yield {"stage": "converting", "share": done / upload.seconds}
        except BaseException:
            self.uploads.remove(copy.key)
            raise
        yield {"result": copy.key}

    def _read(self, upload: Upload) -> Job:
        """Decode all of it, so that a long or unreadable recording never reaches the model."""
        spectrogram, media, notes = Spectrogram(), None, list[str]()
        for chunk in stream_clip(upload.clip, RATE, self.limits.seconds, True, notes):
            media, before = media or inspect_media(upload.clip), spectrogram.seconds
            spectrogram.add(chunk)
            if before // 30 < spectrogram.seconds // 30:
                share = spectrogram.seconds / media.seconds if media.seconds else None
                yield {"stage": "reading", "share": share}
        assert media is not None
        upload.seconds = spectrogram.seconds
        levels = base64.b64encode(spectrogram.levels().tobytes()).decode()
        facts = media._replace(seconds=upload.seconds, exact=media.exact and not notes)._asdict()
        shown = [printable(note.removesuffix(HOW_TO_CHOOSE)) for note in notes]  # it has a menu
        yield {"recording": facts | {"bands": BANDS, "levels": levels, "notes": shown}}

    def _in_turns(self, items: Iterator[Item]) -> Iterator[Item]:
        while (item := self.model.submit(next, items, None).result()) is not None:
            yield item


def _formatted(name: str, cues: Sequence[Cue], form: str) -> str:
    return formatted(((name, cue) for cue in cues), form, Layout(timed=True, top=SHOWN))
