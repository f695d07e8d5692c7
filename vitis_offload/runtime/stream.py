"""A model's results for a source's frames, in order, from several threads."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import DamagedFrame, JpegFrame
from vitis_offload.media.overlap import Turns, overlapped
from vitis_offload.media.video import Source
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.sources import Item
from vitis_offload.tasks.raw.predict import Task

MOST_THREADS, _BOARD_CPUS = 64, 4
_MOST_DAMAGED = 100  # in a row
_LATE_SECONDS, _LONGEST_SKIP_SECONDS = 0.5, 0.2
# From a frame, or the model's inputs, and the options. It adds the seconds of each step to the dictionary.
Answer = Callable[[Any, Any, "dict[str, float]"], Any]


class SourceLost(OffloadError):
    """A camera or an address did not come back."""


def usual_threads(device: Device, source: object = None, has_more_work: bool = False) -> int:
    """One more than the DPU has cores, so that one frame is prepared or decoded while each core has another.

    Or one for each of the CPU's, except where that would only make a live frame wait longer for the DPU.
    """
    cores = getattr(device, "cores", 0)
    is_live = isinstance(source, Source) and source.is_live and not (source.camera and source.camera.format == "MJPG")
    if not cores or (is_live and not has_more_work):
        return cores + 1
    return max(cores + 1, min(os.cpu_count() or 1, _BOARD_CPUS))


@dataclass
class Settings:
    threads: int
    options: Any  # which may be changed between frames
    tell: Callable[[str], None]
    tracks: bool = False
    limit: int | None = None  # of frames
    paced: bool = False  # a file gives its frames no faster than it plays
    skips: bool = False  # and leaves out those that are late
    whole_frames: bool = False  # every frame will be needed at its full size, so none is decoded smaller
    finish: Callable[[Any], Any] = lambda result: result  # more for the threads to do with a result


class Stream:
    """Iterate over it once. Leaving the loop, or `close`, frees the camera and the threads.

    `camera` is what a camera gave: its `size`, `fps` and `format`. `dropped` counts the frames that went stale.
    """

    def __init__(self, task: Task, answer: Answer, source: Source | Iterator[Item], settings: Settings) -> None:
        self.settings, self.stop = settings, threading.Event()
        self.source = source if isinstance(source, Source) else None
        self.camera = self.source and self.source.camera
        self._flow = _Flow(task, answer, source, settings, self.stop)
        # A loop takes the generator away, so that leaving the loop drops the last reference to it.
        self._kept: Generator[Any, None, None] | None = self._flow.results()
        self._results = weakref.ref(self._kept)

    @property
    def dropped(self) -> int:
        return self._flow.skipped + (self.source.dropped if self.source else 0)

    def _current(self) -> Iterator[Any]:
        if (results := self._results()) is None and not self._flow.is_spent:
            raise OffloadError("This stream was closed when its loop was left. Call `stream` again.")
        return results or iter(())

    def __iter__(self) -> Iterator[Any]:
        results, self._kept = self._current(), None
        return results

    def __next__(self) -> Any:
        return next(self._current())

    def close(self) -> None:
        """From another thread, it ends the loop."""
        self.stop.set()
        if results := self._results():
            with contextlib.suppress(ValueError):  # it is running there, and will see the event
                results.close()
        if self.source:
            self.source.close()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Flow:
    def __init__(
        self, task: Task, answer: Answer, source: Source | Iterator[Item], settings: Settings, stop: threading.Event
    ) -> None:
        self._task, self._answer, self._source, self._settings, self._stop = task, answer, source, settings, stop
        self._tracker, self._turns = task.tracker() if settings.tracks else None, Turns()
        self._conf, self._ids_before, self._highest_id = 1.0, 0, 0
        self.skipped, self.is_spent, self._closed = 0, False, threading.Event()

    def _on_time(self, items: Iterator[Item]) -> Iterator[Item]:
        start = asked = time.monotonic()
        for item in items:
            now = time.monotonic()
            late = now - start - item.seconds
            if self._settings.skips and late > _LATE_SECONDS and now - asked < _LONGEST_SKIP_SECONDS:
                self.skipped += 1
                continue
            start += 0 if self._settings.skips else max(0, late - _LATE_SECONDS)  # so that it never hurries for long
            self._closed.wait(max(0, -late))
            yield item
            asked = time.monotonic()

    def _items(self) -> Iterator[Item]:
        if not isinstance(self._source, Source):
            yield from self._source
            return
        with contextlib.closing(self._source.frames()) as frames:
            items = itertools.starmap(Item, frames)
            yield from self._on_time(items) if self._settings.paced and not self._source.is_live else items

    def _tracked(self, number: int, given: Any, spent: dict[str, float]) -> Any:
        options = self._settings.options
        try:
            found = self._answer(given, self._task.options_to_track(options), spent)
        except BaseException:
            self._turns.taken(number, lambda: None)
            raise
        return self._turns.taken(number, lambda: self._followed(found, options))

    def _followed(self, found: Any, options: Any) -> Any:
        """A track goes on at a low score, so a threshold that is raised starts them all anew, with ids of their own."""
        if options.conf > self._conf:
            self._tracker, self._ids_before = self._task.tracker(), self._highest_id
        found, self._conf = self._task.followed(found, self._tracker, options), options.conf
        found.fields["ids"] += self._ids_before
        self._highest_id = int(found.ids.max(initial=self._highest_id))
        return found

    def _work(self, numbered: tuple[int, Item]) -> Any:
        (number, item), spent = numbered, dict[str, float]()
        try:
            if self._settings.whole_frames and isinstance(item.given, JpegFrame):
                start = time.perf_counter()
                item.given.decoded()
                spent["decoding"] = time.perf_counter() - start
            if self._tracker:
                result = self._tracked(number, item.given, spent)
            else:
                result = self._answer(item.given, self._settings.options, spent)
            result.time, result.path, result.spent = item.seconds, item.path, spent
            return self._settings.finish(result)
        except DamagedFrame as error:
            return error

    def _check_the_end(self, source: Source, count: int) -> None:
        for message in source.damage():
            self._settings.tell(message)
        if self._stop.is_set() or count == self._settings.limit:
            return
        if not count:
            raise OffloadError(f"No frame could be read from {source.name}.")
        if source.is_lost:
            raise SourceLost(f"{source.name} was lost after {count} frames: it is unplugged, or has fallen silent.")
        if source.ended_early():
            promised = f" of its {source.promised}" if source.promised else ""
            self._settings.tell(f"{source.name} ended after {count}{promised} frames: it is cut short or damaged.")

    def __del__(self) -> None:
        """For a stream that was never started."""
        if isinstance(self._source, Source):
            self._source.close()

    def results(self) -> Generator[Any, None, None]:
        source, settings = self._source if isinstance(self._source, Source) else None, self._settings
        ahead = not (source and source.is_live) and not settings.skips
        count = damaged = 0
        ordered = overlapped(self._work, enumerate(self._items()), settings.threads, self._stop, ahead)
        try:
            for result in ordered:
                damaged = damaged + 1 if isinstance(result, DamagedFrame) else 0
                if damaged > _MOST_DAMAGED:
                    raise result
                if damaged:
                    self.skipped += 1
                    continue
                result.index, count = count, count + 1
                yield result
                if count == settings.limit:
                    break
            self.is_spent = True
            if source:
                self._check_the_end(source, count)
        finally:
            self._closed.set()
            if source:
                source.close()
            ordered.close()
