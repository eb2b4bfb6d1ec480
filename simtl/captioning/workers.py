"""Tasks side by side, each on its own core.

A clip is too small for torch to spread well over several cores, and threads that share an
operation all wait for the one whose core is busy. Whole tasks need no such waiting.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from itertools import chain, islice
from threading import Lock, Semaphore, Thread
from typing import TypeVar

import torch

from simtl.hardware import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_WORKERS = 8  # more would queue for the interpreter, so each gets more threads instead
TASKS_AHEAD = 4  # for each worker
_STARTING = Lock()


class Workers:
    """The cores of one job, which all of its stages share: at most the threads that torch has."""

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
