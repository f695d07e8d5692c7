"""run, on a video or a camera."""

from __future__ import annotations

import contextlib
import errno
import itertools
import signal
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from vitis_offload import tasks
from vitis_offload.cli.console import Console
from vitis_offload.cli.process import ending_signals
from vitis_offload.errors import OffloadError
from vitis_offload.media import video
from vitis_offload.media.frames import Frame, as_frame
from vitis_offload.media.overlap import Turns, overlapped
from vitis_offload.media.recording import CODECS, recording
from vitis_offload.report.text import counted
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.session import Session
from vitis_offload.tasks.raw.show import Show

_MOST_THREADS = 64


@contextlib.contextmanager
def _stopping() -> Iterator[threading.Event]:
    """Ctrl-C, a kill or a hangup only sets the event, however often it comes, so that the files can be closed."""
    stop = threading.Event()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in ending_signals()}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_video(output: Path, show: Show) -> bool:
    if output.suffix.lower() in (".json", ".jsonl"):
        return False
    if output.suffix.lower() not in CODECS:
        raise OffloadError(f"For a video or a camera, -o takes .json, .jsonl or a video: {', '.join(CODECS)}.")
    if not show.picture_key:
        raise OffloadError(f"This bundle's task, {show.task.name}, has no picture to put in a video. Give -o a .json.")
    return True


def _threads(device: Device, given: int | None) -> int:
    """One more than the DPU has cores, so that one frame is prepared or decoded while each core has another."""
    return min(_MOST_THREADS, given or getattr(device, "cores", 0) + 1)


def _answering(session: Session, options: Any, tracks: bool) -> Callable[[int, Any], Any]:
    """From a frame's number and pixels to its result, on any thread."""
    if not tracks:
        return lambda _, pixels: session.answer(pixels, options)
    task, tracker, turns = session.task, session.task.tracker(), Turns()

    def tracked(number: int, pixels: Any) -> Any:
        try:
            found = session.answer(pixels, task.options_to_track(options))
        except BaseException:
            turns.taken(number, lambda: None)
            raise
        return turns.taken(number, lambda: task.followed(found, tracker, options))

    return tracked


def run_stream(
    device: Device, name: str, arguments: Namespace, options: Any, console: Console
) -> tuple[dict[str, Any], str]:
    session, output = Session(device.bundle, device), arguments.output and Path(arguments.output)
    show = tasks.show_for(session.task)
    drawing = bool(output) and _is_video(output, show)
    answer, source = _answering(session, options, arguments.track), video.Source(name, tell=console.warn)
    name, threads = source.name, _threads(device, arguments.threads)
    wants_json = console.as_json or (output and not drawing)

    def work(numbered: tuple[int, Frame]) -> tuple[Any, Frame]:
        number, frame = numbered
        result = answer(number, frame.pixels)
        said = show.facts(result) if wants_json else {}, show.lines(result)
        return said, frame._replace(pixels=show.picture(result, as_frame(frame.pixels))) if drawing else frame

    unheard: OSError | None = None
    count, start = 0, time.perf_counter()
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(_stopping())
        write: Any = output and stack.enter_context(recording(output, source.steady_fps() if drawing else 0))
        stack.callback(source.close)
        frames = enumerate(itertools.islice(source.frames(), arguments.frames))
        stream = overlapped(work, frames, threads, stop, not source.is_live)
        for (shown, lines), picture in stack.enter_context(contextlib.closing(stream)):
            entry = {"frame": count, "seconds": round(picture.seconds, 4), **shown}
            if write:
                write(picture.pixels if drawing else entry, picture.seconds)
            try:
                console.entry(entry, "\n".join([f"frame {count}:", *lines]))
            except OSError as error:  # the terminal or the pipe has gone, and the file must not go with it
                unheard = error
                stop.set()
            count += 1
        seconds = time.perf_counter() - start
        if not count:
            raise KeyboardInterrupt if stop.is_set() else OffloadError(f"No frame could be read from {name}.")
    if unheard:
        raise BrokenPipeError if unheard.errno in (errno.EPIPE, errno.EIO) else unheard
    for message in source.damage():
        console.warn(message)
    wrote = f" Wrote {output}." if output else ""
    if stop.is_set() and not source.is_live:  # for a camera, that is the usual end
        console.warn(f"Stopped after {counted(count, 'frame')}.{wrote}")
        raise KeyboardInterrupt
    if not stop.is_set() and count != arguments.frames and source.ended_early():
        promised = f" of its {source.promised}" if source.promised else ""
        console.warn(f"{name} ended after {count}{promised} frames: it is cut short, damaged or unplugged.")
    facts = {"input": name, "frames": count, "fps": count / seconds, "threads": threads, "dropped": source.dropped}
    summary = f"{counted(count, 'frame')} at {count / seconds:.1f} frames a second, with {counted(threads, 'thread')}."
    summary += f" {counted(source.dropped, 'stale frame')} dropped." * bool(source.dropped)
    return {**facts, "output": arguments.output}, summary + wrote
