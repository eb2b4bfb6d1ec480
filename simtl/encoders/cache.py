"""Audio features, computed once for each clip's content and view."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from simtl.audio import Samples
from simtl.clip import Clip, as_clip
from simtl.encoders.base import AudioEncoder
from simtl.encoders.frames import Frames
from simtl.encoders.pipeline import encode_each
from simtl.encoders.store import FrameStore, NotCached
from simtl.errors import SimtlError, attempt
from simtl.progress import track

Given = TypeVar("Given", bound=Clip | Path)


class _Job(NamedTuple):
    clip: Clip | Path
    digest: str
    views: list[int]


class FeatureCache:
    """View 0 is the clean clip; each other view has its own seeded SpecAugment."""

    def __init__(self, encoder: AudioEncoder) -> None:
        self.encoder = encoder
        self.store = FrameStore(
            encoder.fingerprint, encoder.width, encoder.hardware, encoder.accelerated
        )
        self.filled: dict[str, str] = {}  # digests by `Clip.key`, so that `get` opens no audio

    def fill(self, clips: Sequence[Given], views: Sequence[int] = (0,)) -> dict[Given, SimtlError]:
        """Compute what is missing, on every core, and return the clips that cannot be used."""
        if not self.encoder.cached:
            results = ((clip, attempt(self.encoder.read, clip)) for clip in clips)
            return {clip: error for clip, error in results if isinstance(error, SimtlError)}
        views = views if self.encoder.augments else [0]
        self.store.disk.sync()
        bad: dict[Given, SimtlError] = {}
        to_do: dict[Given, str] = {}
        for clip, digest in zip(clips, self.encoder.digests(clips), strict=True):
            if isinstance(digest, SimtlError):
                bad[clip] = digest
                self.filled.pop(as_clip(clip).key, None)
            else:
                self.filled[as_clip(clip).key] = digest
                if self._missing(digest, views):
                    to_do[clip] = digest

        # Meanwhile another run, or a copy under another name, may have filled it.
        jobs = (_Job(clip, digest, self._missing(digest, views)) for clip, digest in to_do.items())
        done = track(self._compute(jobs), f"Encoding audio ({self.encoder.name})", len(to_do))
        for clip, error in zip(to_do, done, strict=True) if to_do else ():
            if error:
                bad[clip] = error
        self.store.disk.sync()
        return bad

    def get(self, clip: Clip | Path, view: int = 0) -> Frames:
        """Of the clip as `fill` found it. A missing or damaged entry is computed again."""
        if not self.encoder.cached:
            return self.encoder.encode(self.encoder.read(clip))
        key, view = as_clip(clip).key, view if self.encoder.augments else 0
        with suppress(NotCached):
            return self.store.get(_key(self.filled.get(key) or self._digest(clip), view))
        digest = self._digest(clip)
        if key in self.filled:  # the file may have changed since
            self.filled[key] = digest
        frames = self.encoder.encode(self.encoder.read(clip), _seed(digest, view))
        self.store.put(_key(digest, view), frames)
        return frames

    def reader(self) -> Callable[[Clip | Path, int], Frames]:
        """`get` for a worker process, which holds no network and touches no GPU.

        It can be pickled. It raises `NotCached` for anything that `fill` has not stored.
        """
        if not self.encoder.cached:
            return self.get
        return partial(_read, self.store, self.filled, self.encoder.augments)

    def seed(self, clip: Clip | Path, view: int) -> int | None:
        """The seed with which `encode_audio` gives this view."""
        return _seed(self._digest(clip), view)

    def _compute(self, jobs: Iterator[_Job]) -> Iterator[SimtlError | None]:
        def read(job: _Job) -> Samples | None:
            samples = self.encoder.read(job.clip) if job.views else None
            return samples if self.store.room > 0 else None  # or its frames could not be kept

        def seeds(job: _Job) -> list[int | None]:
            return [_seed(job.digest, view) for view in job.views]

        for job, encoded in encode_each(self.encoder, jobs, read, seeds):
            if isinstance(encoded, SimtlError):
                yield encoded
                continue
            for view, frames in zip(job.views, encoded, strict=False):
                self.store.put(_key(job.digest, view), frames)
            yield None

    def _missing(self, digest: str, views: Sequence[int]) -> list[int]:
        return [view for view in views if _key(digest, view) not in self.store]

    def _digest(self, clip: Clip | Path) -> str:
        [digest] = self.encoder.digests([clip])
        if isinstance(digest, SimtlError):
            raise digest
        return digest


def _read(
    store: FrameStore, digests: Mapping[str, str], augments: bool, clip: Clip | Path, view: int
) -> Frames:
    if (digest := digests.get(as_clip(clip).key)) is None:
        raise NotCached(clip)
    return store.get(_key(digest, view if augments else 0))


def _key(digest: str, view: int) -> str:
    return f"{digest[:32]}.{view}"


def _seed(digest: str, view: int) -> int | None:
    return int(digest[:15], 16) + view if view else None
