"""Long work as a stream of JSON lines, which stops when its client leaves."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any

from simtl.errors import SimtlError
from simtl.progress import printable
from simtl.web.uploads import Upload

Job = Generator[dict[str, Any], None, None]  # it can be stopped after each event
AT_ONCE, MOST_WAITING = 16, 64
HEARTBEAT_SECONDS = 1  # an empty line tells a busy server from a lost one


class Jobs:
    def __init__(self, stopping: Callable[[], bool]) -> None:
        self.slots, self.count, self.stopping = asyncio.Semaphore(AT_ONCE), 0, stopping

    async def run(self, job: Job, upload: Upload) -> AsyncIterator[str]:
        async with aclosing(self._lines(job, upload)) as lines:
            async for line in lines:
                if self.stopping():
                    return
                yield line

    async def _lines(self, job: Job, upload: Upload) -> AsyncGenerator[str, None]:
        if self.count >= AT_ONCE + MOST_WAITING:
            yield _line(error="The server is busy: try again in a minute.")
            return
        self.count += 1
        slot, thread = asyncio.ensure_future(self.slots.acquire()), ThreadPoolExecutor(1)
        try:
            while not await _ready(slot):
                yield _line(stage="waiting", share=None)
            while True:
                step = asyncio.wrap_future(thread.submit(_advance, job, upload))
                while not await _ready(step):
                    yield "\n"
                if (event := step.result()) is None:
                    break
                yield _line(**event)
        except Exception:
            yield _line(error="The server failed. Its terminal shows why.")
            raise
        finally:
            self.count -= 1
            if not slot.cancel():
                self.slots.release()
            thread.submit(job.close)  # after any step that is under way
            thread.shutdown(wait=False)


def _advance(job: Job, upload: Upload) -> dict[str, Any] | None:
    try:
        return next(job, None)
    except SimtlError as error:
        return {"refusal": printable(str(error).replace(str(upload.path), upload.name))}


async def _ready(future: asyncio.Future[Any]) -> bool:
    await asyncio.wait([future], timeout=HEARTBEAT_SECONDS)
    return future.done()


def _line(**event: object) -> str:
    return json.dumps(event) + "\n"
