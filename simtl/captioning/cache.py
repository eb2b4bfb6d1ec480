"""Results kept in the cache by a clip's content, so that a stopped job goes on where it was."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import repeat

from simtl.captioning.results import Caption, Cue, Noted, tell, times_and_caption
from simtl.clip import Clip
from simtl.encoders import AudioEncoder
from simtl.files import Store
from simtl.progress import note

VERSION = 3  # raise it whenever the same model and settings would give other results
Results = Noted[Caption | Cue]  # of one clip; raises if the clip is bad


class ResultCache:
    """`identity` is all that decides a result, apart from the clip."""

    def __init__(
        self, kind: str, identity: object, encoder: AudioEncoder, clips: Sequence[Clip]
    ) -> None:
        self.identity, self.encoder = [VERSION, version("simtl"), identity], encoder
        self.store = Store(kind, self.identity)
        digests = zip(clips, encoder.digests(clips), strict=True)
        self.digests = {clip.key: digest for clip, digest in digests if isinstance(digest, str)}

    def get(self, clip: Clip) -> bytes | None:
        return self.recall(clip)[0]

    def recall(self, clip: Clip) -> tuple[bytes | None, list[str]]:
        """The result, or None if it is absent or damaged, and its notes, which are told again."""
        entry = self.store.get(digest) if (digest := self.digests.get(clip.key)) else None
        if entry is None:
            return None, []
        line, _, result = entry.partition(b"\n")
        tell(clip, notes := json.loads(line))
        return result, notes

    def put(self, clip: Clip, result: bytes, notes: Sequence[str] = ()) -> None:
        digest = self.digests.get(clip.key)
        if digest and self.encoder.digests([clip]) == [digest]:  # it did not change meanwhile
            self.store.put(digest, f"{json.dumps(notes)}\n".encode() + result)

    def inputs(self, clips: Sequence[Clip]) -> object:
        """All that decides these clips' results, in a form that JSON can hold."""
        return [self.identity, [self.digests.get(clip.key) for clip in clips]]


def continue_captions(
    clips: Sequence[Clip], cache: ResultCache, caption: Callable[[list[Clip]], Iterator[Results]]
) -> Iterator[Results]:
    """`caption` for what the cache lacks. A bad clip gives no results at all."""
    saved = [cache.recall(clip) for clip in clips]
    new = [clip for clip, (rows, _) in zip(clips, saved, strict=True) if rows is None]
    if done := len(clips) - len(new):
        note(f"{done:,} of {len(clips):,} files were captioned before, and are not redone")
    fresh = caption(new)

    def keeping(clip: Clip, results: Results) -> Iterator[Caption | Cue]:
        whole = list(results)
        cache.put(clip, json.dumps([_to_row(result) for result in whole]).encode(), results.notes)
        yield from whole

    for clip, (rows, notes) in zip(clips, saved, strict=True):
        if rows is None:
            yield Noted(keeping(clip, results := next(fresh)), results.notes)
        else:
            yield Noted(map(_from_row, json.loads(rows), repeat(notes)), notes)


Row = tuple[list[float], list[tuple[str, float]]]  # times, if any, and the captions


def _to_row(result: Caption | Cue) -> Row:
    times, best = times_and_caption(result)
    return times, [(caption.text, caption.score) for caption in best.top()]


def _from_row(row: Row, notes: list[str]) -> Caption | Cue:
    times, caption = row[0], Caption.best_of(row[1])
    return Cue(times[0], times[1], caption) if times else replace(caption, notes=tuple(notes))
