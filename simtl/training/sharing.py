"""Work for the cache, dealt out among a run's processes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from simtl.training.processes import Processes

Item = TypeVar("Item")
RUN_LENGTH = 500  # neighbours stay together, as they lie in one row group or one part of a tar


def share_of(items: Sequence[Item], rank: int, count: int) -> list[Item]:
    length = max(1, min(RUN_LENGTH, len(items) // (4 * count)))
    starts = range(rank * length, len(items), count * length)
    return [item for start in starts for item in items[start : start + length]]


def share_out(
    processes: Processes | None, work: Callable[[list[Item]], object], items: Sequence[Item]
) -> None:
    """Have each process `work` on its share, and wait for all. One alone has nothing to share.

    Machines may have a cache each, so each machine's processes then share what theirs still lacks.
    """
    if processes is None or processes.count == 1:
        return
    for count in dict.fromkeys([processes.count, processes.settings.train.devices]):
        work(share_of(items, processes.rank % count, count))
        with processes.first_on_each_machine():  # a barrier that waits however long it takes
            pass
