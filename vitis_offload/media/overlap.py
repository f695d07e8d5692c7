"""Work on a stream, so that reading, several workers and the caller all run at once."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_PATIENCE_SECONDS = 0.1


class Turns:
    """For a step of the work that must take the items in order."""

    def __init__(self) -> None:
        self._next, self._changed = 0, threading.Condition()

    def taken(self, number: int, step: Callable[[], Result]) -> Result:
        """Every number from 0 up must come, even if its own work has failed."""
        with self._changed:
            self._changed.wait_for(lambda: self._next == number)
            self._next += 1
            self._changed.notify_all()
            return step()


def overlapped(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int, stop: threading.Event, ahead: bool = True
) -> Generator[Result, None, None]:
    """The results in order, until the items end or `stop` is set. At most `workers + 3` items are held at a time.

    Unless it reads `ahead`, an item is taken only when a worker is free for it.
    """
    pending: queue.Queue[Future[Result] | BaseException | None] = queue.Queue(workers + 1)
    closed, free = threading.Event(), threading.Semaphore(workers - 1)

    def offer(entry: Future[Result] | BaseException | None) -> bool:
        while not closed.is_set():
            with contextlib.suppress(queue.Full):
                pending.put(entry, timeout=_PATIENCE_SECONDS)
                return True
        return False

    def start(item: Item) -> bool:
        future = pool.submit(work, item)
        future.add_done_callback(lambda _: free.release())
        return offer(future) and (ahead or free.acquire())

    def read() -> None:
        try:
            all(map(start, items))
            offer(None)
        except BaseException as error:
            offer(error)

    pool, reader = ThreadPoolExecutor(workers), threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while not stop.is_set():
            try:
                entry = pending.get(timeout=_PATIENCE_SECONDS)
            except queue.Empty:
                continue
            if entry is None:
                return
            if isinstance(entry, BaseException):
                raise entry
            yield entry.result()
    finally:
        closed.set()
        pool.shutdown(cancel_futures=True)
        reader.join(10 * _PATIENCE_SECONDS)  # a camera that has stalled may never answer
