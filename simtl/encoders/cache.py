"""Audio features, computed once for each recording's content and view."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from simtl.audio import Samples
from simtl.encoders.base import AudioEncoder
from simtl.encoders.extraction import read_ahead
from simtl.encoders.frames import Frames
from simtl.encoders.store import FrameStore, NotCached
from simtl.encoders.windows import in_batches
from simtl.errors import SimtlError, attempt
from simtl.progress import track


class _Job(NamedTuple):
    samples: Samples
    digest: str
    view: int


class FeatureCache:
    """View 0 is the clean clip; each other view has its own seeded SpecAugment."""

    def __init__(self, encoder: AudioEncoder) -> None:
        self.encoder = encoder
        self.store = FrameStore(
            encoder.fingerprint, encoder.width, encoder.hardware, encoder.accelerated
        )
        self.filled: dict[Path, str] = {}  # digests, so that `get` need not look at the file

    def fill(self, paths: Sequence[Path], views: Sequence[int] = (0,)) -> dict[Path, SimtlError]:
        """Compute what is missing, and return the files that cannot be used."""
        if not self.encoder.cached:
            results = ((path, attempt(self.encoder.read, path)) for path in paths)
            return {path: error for path, error in results if isinstance(error, SimtlError)}
        views = views if self.encoder.augments else [0]
        bad: dict[Path, SimtlError] = {}
        to_do: dict[Path, str] = {}
        for path, digest in zip(paths, self.encoder.digests(paths), strict=True):
            if isinstance(digest, SimtlError):
                bad[path] = digest
                self.filled.pop(path, None)
            else:
                self.filled[path] = digest
                if self._missing(digest, views):
                    to_do[path] = digest

        def read(path: Path) -> Samples | None:
            # Meanwhile another run, or a copy under another name, may have filled it.
            return self.encoder.read(path) if self._missing(to_do[path], views) else None

        def jobs() -> Iterator[_Job]:
            clips = zip(to_do.items(), read_ahead(self.encoder, read, to_do), strict=True)
            description = f"Encoding audio ({self.encoder.name})"
            for (path, digest), samples in track(clips, description, len(to_do)):
                if isinstance(samples, SimtlError):
                    bad[path] = samples
                elif samples is not None and self.store.room > 0:  # or it could not be kept
                    yield from (_Job(samples, digest, v) for v in self._missing(digest, views))

        if to_do:
            for batch in in_batches(jobs(), lambda j: len(j.samples), self.encoder.batch_samples):
                self._compute(batch)
        return bad

    def get(self, path: Path, view: int = 0) -> Frames:
        """Of the file as `fill` found it. A missing or damaged entry is computed again."""
        if not self.encoder.cached:
            return self.encoder.encode(self.encoder.read(path))
        view = view if self.encoder.augments else 0
        with suppress(NotCached):
            return self.store.get(_key(self.filled.get(path) or self._digest(path), view))
        digest = self._digest(path)
        if path in self.filled:  # the file may have changed since
            self.filled[path] = digest
        return self._compute([_Job(self.encoder.read(path), digest, view)])[0]

    def reader(self) -> Callable[[Path, int], Frames]:
        """`get` for a worker process, which holds no network and touches no GPU.

        It can be pickled. It raises `NotCached` for anything that `fill` has not stored.
        """
        if not self.encoder.cached:
            return self.get
        return partial(_read, self.store, self.filled, self.encoder.augments)

    def seed(self, path: Path, view: int) -> int | None:
        """The seed with which `encode_audio` gives this view."""
        return _seed(self._digest(path), view)

    def _compute(self, jobs: Sequence[_Job]) -> list[Frames]:
        seeds = [_seed(job.digest, job.view) for job in jobs]
        encoded = self.encoder.encode_batch([job.samples for job in jobs], seeds)
        for job, frames in zip(jobs, encoded, strict=True):
            self.store.put(_key(job.digest, job.view), frames)
        return encoded

    def _missing(self, digest: str, views: Sequence[int]) -> list[int]:
        return [view for view in views if _key(digest, view) not in self.store]

    def _digest(self, path: Path) -> str:
        [digest] = self.encoder.digests([path])
        if isinstance(digest, SimtlError):
            raise digest
        return digest


def _read(
    store: FrameStore, digests: Mapping[Path, str], augments: bool, path: Path, view: int
) -> Frames:
    if path not in digests:
        raise NotCached(path)
    return store.get(_key(digests[path], view if augments else 0))


def _key(digest: str, view: int) -> str:
    return f"{digest[:32]}.{view}"


def _seed(digest: str, view: int) -> int | None:
    return int(digest[:15], 16) + view if view else None
