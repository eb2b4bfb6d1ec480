"""Many clips through an encoder, with the next ones decoded meanwhile."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from simtl.audio import Samples
from simtl.encoders.base import AudioEncoder
from simtl.encoders.frames import Frames
from simtl.encoders.windows import in_batches
from simtl.errors import SimtlError, attempt

Item = TypeVar("Item")
Result = TypeVar("Result")
READERS = {"cpu": 1, "cuda": 8}  # a GPU encodes faster than one core decodes


def encode_audio(
    encoder: AudioEncoder,
    sources: Sequence[Path | Samples],
    augment_seeds: Sequence[int | None] | None = None,
) -> Iterator[Frames | SimtlError]:
    """Each source's frames, or what is wrong with it. Arrays are mono, at the encoder's rate."""

    def read(source: Path | Samples) -> Samples:
        return encoder.read(source) if isinstance(source, Path) else source

    seeds = [None] * len(sources) if augment_seeds is None else augment_seeds
    clips = zip(read_ahead(encoder, read, sources), seeds, strict=True)
    for batch in in_batches(clips, lambda clip: _size(clip[0]), encoder.batch_samples):
        good = [(samples, seed) for samples, seed in batch if not isinstance(samples, SimtlError)]
        frames = iter(encoder.encode_batch([s for s, _ in good], [seed for _, seed in good]))
        yield from (s if isinstance(s, SimtlError) else next(frames) for s, _ in batch)


def _size(samples: Samples | SimtlError) -> int:
    return 0 if isinstance(samples, SimtlError) else len(samples)


def read_ahead(
    encoder: AudioEncoder, read: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result | SimtlError]:
    """`read(item)` in order, computed on other threads a few items early."""
    readers = READERS[encoder.hardware.device.type]
    waiting: deque[Future[Result | SimtlError]] = deque()
    with ThreadPoolExecutor(readers) as pool:
        for item in items:
            waiting.append(pool.submit(attempt, read, item))
            if len(waiting) > readers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
