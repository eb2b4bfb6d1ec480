"""The one way from clips to frames: for captions, timelines, probes and filling the cache."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from itertools import chain, islice, repeat
from pathlib import Path
from threading import Lock, Semaphore, Thread
from typing import TypeVar

import numpy as np
import torch

from simtl.audio import Samples
from simtl.clip import Clip
from simtl.encoders.base import AudioEncoder
from simtl.encoders.frames import Frames
from simtl.errors import SimtlError, attempt
from simtl.hardware import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")
Encoded = list[Frames] | SimtlError
MOST_WORKERS = 8  # more would queue for the interpreter, so each gets more threads instead
TASKS_AHEAD = 4  # for each worker
MOST_WAITING = 16  # finished clips that a GPU's batch may hold up while it fills
_STARTING = Lock()


def encode_each(
    encoder: AudioEncoder,
    items: Iterable[Item],
    read: Callable[[Item], Samples | Frames | None],
    seeds: Callable[[Item], Sequence[int | None]] = lambda _: [None],
    workers: "Workers | None" = None,
) -> Iterator[tuple[Item, Encoded]]:
    """Each item, lazily and in order, with its frames for each SpecAugment seed, or its error.

    `read` gives an item's samples, its finished frames, or None if it needs none. Workers read and,
    on a CPU, encode. A GPU encodes in this thread, many clips to a batch.
    """

    def work(item: Item) -> tuple[Item, Samples | Encoded]:
        audio = attempt(read, item)
        if audio is None or isinstance(audio, Frames):
            return item, [audio] if audio else []
        if isinstance(audio, SimtlError) or encoder.batch_samples:
            return item, audio
        return item, list(map(encoder.encode, repeat(audio), seeds(item)))

    batch, samples = [], 0
    for item, audio in (workers or Workers()).map(work, items):
        batch.append((item, audio))
        if isinstance(audio, np.ndarray):
            samples += len(audio) * len(seeds(item))
        elif samples:  # it waits its turn, but only so many do
            samples += encoder.batch_samples // MOST_WAITING
        if not 0 < samples < encoder.batch_samples:
            yield from _encode_together(encoder, batch, seeds)
            batch, samples = [], 0
    yield from _encode_together(encoder, batch, seeds)


def _encode_together(
    encoder: AudioEncoder,
    batch: list[tuple[Item, Samples | Encoded]],
    seeds: Callable[[Item], Sequence[int | None]],
) -> Iterator[tuple[Item, Encoded]]:
    views = [(a, seed) for item, a in batch if isinstance(a, np.ndarray) for seed in seeds(item)]
    frames = iter(
        encoder.encode_batch([a for a, _ in views], [s for _, s in views]) if views else ()
    )
    for item, audio in batch:
        yield item, [next(frames) for _ in seeds(item)] if isinstance(audio, np.ndarray) else audio


def encode_audio(
    encoder: AudioEncoder,
    sources: Sequence[Clip | Path | Samples],
    augment_seeds: Sequence[int | None] | None = None,
) -> Iterator[Frames | SimtlError]:
    """Each source's frames, or what is wrong with it. Arrays are mono, at the encoder's rate."""

    def read(number: int) -> Samples:
        source = sources[number]
        return encoder.read(source) if isinstance(source, Clip | Path) else source

    seeds = [None] * len(sources) if augment_seeds is None else augment_seeds
    for _, encoded in encode_each(encoder, range(len(sources)), read, lambda n: [seeds[n]]):
        yield encoded if isinstance(encoded, SimtlError) else encoded[0]


class Workers:
    """The cores of one job, which all of its stages share: at most the threads that torch has.

    A clip is too small for torch to spread well over several cores, and threads that share an
    operation all wait for the one whose core is busy. Whole tasks need no such waiting.
    """

    def __init__(self, most: int = MOST_WORKERS) -> None:
        self.cores = thread_count()
        self.count = min(most, self.cores)
        self._free, self._stopped = Semaphore(self.count), False

    def map(
        self, task: Callable[[Item], Result], items: Iterable[Item], fewest: int = 2
    ) -> Iterator[Result]:
        """Lazily and in order. Under `fewest` items run one by one, each on all the cores."""
        waiting = iter(items)
        first = list(islice(waiting, max(fewest, self.count))) if self.count > 1 else []
        count = min(self.count, len(first)) if len(first) >= fewest else 1
        waiting, first = chain(iter(first), waiting), []  # the chain lets go of what it has passed
        if count == 1 and self.cores == torch.get_num_threads():
            yield from map(task, waiting)
            return

        def run(item: Item) -> Result:
            with self._free:
                return task(item)

        pool = ThreadPoolExecutor(count, "simtl", _set_own_threads, (self.cores // count,))
        running: deque[Future[Result]] = deque()
        try:
            for item in waiting:
                running.append(pool.submit(run, item))
                ahead = count * TASKS_AHEAD if count > 1 else 1
                while running and (running[0].done() or len(running) >= ahead):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except BaseException:
            self._stopped = True
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def until_stopped(self, items: Iterable[Item]) -> Iterator[Item]:
        """For the loop of a long task, so that an interrupted job need not wait for its end."""
        for item in items:
            if self._stopped:
                raise CancelledError
            yield item


def _set_own_threads(count: int) -> None:
    """torch sets the count for this thread and for all later ones, so the latter is put back."""
    with _STARTING:
        restore = Thread(target=torch.set_num_threads, args=[torch.get_num_threads()])
        torch.set_num_threads(count)
        restore.start()
        restore.join()
