"""Audio features, computed once for each recording's content and view."""

from collections.abc import Sequence
from pathlib import Path

from simtl.audio import Samples
from simtl.encoders.base import AudioEncoder
from simtl.encoders.extraction import read_ahead
from simtl.encoders.frames import Frames
from simtl.encoders.store import Store
from simtl.errors import SimtlError, attempt
from simtl.progress import track


class FeatureCache:
    """View 0 is the clean clip; each other view has its own seeded SpecAugment."""

    def __init__(self, encoder: AudioEncoder) -> None:
        self.encoder = encoder
        self.store = Store(encoder.fingerprint, encoder.width, encoder.hardware)

    def fill(self, paths: Sequence[Path], views: Sequence[int] = (0,)) -> dict[Path, SimtlError]:
        """Compute what is missing, and return the files that cannot be used."""
        if not self.encoder.cached:
            results = ((path, attempt(self.encoder.read, path)) for path in paths)
            return {path: error for path, error in results if isinstance(error, SimtlError)}
        bad: dict[Path, SimtlError] = {}
        to_do: dict[Path, str] = {}
        for path, digest in zip(paths, self.digests(paths), strict=True):
            if isinstance(digest, SimtlError):
                bad[path] = digest
            elif self._lacks(digest, views):
                to_do[path] = digest
        if not to_do:
            return bad

        def read(path: Path) -> Samples | None:
            # Meanwhile another run, or a copy under another name, may have filled it.
            return self.encoder.read(path) if self._lacks(to_do[path], views) else None

        clips = zip(to_do, read_ahead(self.encoder, read, to_do), strict=True)
        for path, samples in track(clips, f"Encoding audio ({self.encoder.name})", len(to_do)):
            if isinstance(samples, SimtlError):
                bad[path] = samples
            elif samples is not None:
                for view in views:
                    if self._lacks(to_do[path], [view]):
                        self._compute(samples, to_do[path], view)
        return bad

    def get(self, path: Path, view: int = 0) -> Frames:
        """A missing or damaged entry is computed again. Safe in any thread or process."""
        if not self.encoder.cached:
            return self.encoder.hear(self.encoder.read(path))
        digest = self._digest(path)
        frames = self.store.read(self._key(digest, view))
        return frames or self._compute(self.encoder.read(path), digest, view)

    def seed(self, path: Path, view: int) -> int | None:
        """The seed with which `encode_audio` gives this view."""
        return _seed(self._digest(path), view)

    def _compute(self, samples: Samples, digest: str, view: int) -> Frames:
        frames = self.encoder.hear(samples, _seed(digest, view))
        self.store.write(self._key(digest, view), frames)
        return frames

    def _lacks(self, digest: str, views: Sequence[int]) -> bool:
        return not all(self._key(digest, view) in self.store for view in views)

    def _key(self, digest: str, view: int) -> str:
        return f"{digest[:32]}.{view if self.encoder.augments else 0}"

    def digests(self, paths: Sequence[Path]) -> list[str | SimtlError]:
        return self.encoder.digests(paths)

    def _digest(self, path: Path) -> str:
        [digest] = self.digests([path])
        if isinstance(digest, SimtlError):
            raise digest
        return digest


def _seed(digest: str, view: int) -> int | None:
    return int(digest[:15], 16) + view if view else None
