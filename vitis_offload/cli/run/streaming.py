"""run, on a video or a camera."""

from __future__ import annotations

import contextlib
import errno
import math
import signal
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vitis_offload.cli.console import Console
from vitis_offload.cli.process import ending_signals
from vitis_offload.cli.run.chaining import show_of
from vitis_offload.cli.run.window import Window
from vitis_offload.errors import OffloadError
from vitis_offload.media.capture import Mode
from vitis_offload.media.live import RETRY_SECONDS
from vitis_offload.media.recording import CODECS, recording
from vitis_offload.media.video import Source
from vitis_offload.report.text import counted
from vitis_offload.runtime.devices import Device
from vitis_offload.runtime.session import Session
from vitis_offload.runtime.stream import MOST_THREADS, Settings, SourceLost, Stream, usual_threads
from vitis_offload.tasks.raw.show import Show


@contextlib.contextmanager
def _stopping(stop: threading.Event) -> Iterator[None]:
    """Ctrl-C, a kill or a hangup only sets the event, however often it comes, so that the files can be closed."""
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in ending_signals()}
    try:
        yield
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


class _Run:
    def __init__(self, device: Device, arguments: Namespace, console: Console) -> None:
        self.arguments, self.console, self.session = arguments, console, Session(device.bundle, device)
        self.show = show_of(self.session, arguments, console)
        self.output = arguments.output and Path(arguments.output)
        self.draws = bool(self.output) and _is_video(self.output, self.show)
        self.wants_json = console.as_json or (self.output and not self.draws)
        self.count, self.seconds = 0, 0.0
        self.unheard: OSError | None = None
        self.was_stopped = False

    def open(self, name: str, options: Any) -> Stream:
        arguments, warn = self.arguments, self.console.warn
        is_watched = bool(arguments.serve or arguments.show)
        retry = arguments.reconnect
        retry = retry if retry is not None else math.inf if arguments.serve else RETRY_SECONDS
        source = Source(name, Mode(arguments.size, arguments.fps, arguments.format).checked(), retry, warn)
        threads = arguments.threads or usual_threads(self.session.device, source, bool(arguments.then))
        settings = Settings(min(threads, MOST_THREADS), options, warn, arguments.track, arguments.frames)
        settings.paced, settings.skips = is_watched, is_watched and not (self.output or self.console.as_json)
        settings.whole_frames, settings.finish = bool(self.draws or arguments.then or arguments.show), self._finished
        return Stream(self.session.task, self.session.timed_answer, source, settings)

    def _finished(self, result: Any) -> Any:
        """On the stream's threads."""
        self.show.complete(result)
        start = time.perf_counter()
        result.facts = self.show.facts(result) if self.wants_json else {}
        result.lines = () if self.arguments.serve else self.show.lines(result)
        result.picture = self.show.picture(result, result.frame) if self.draws else None
        result.spent["drawing"] = (time.perf_counter() - start) * self.draws
        return result

    def _print(self, result: Any, entry: dict[str, Any], stream: Stream) -> None:
        try:
            if self.console.as_json or not self.arguments.serve:  # or the link would scroll away
                self.console.entry(entry, "\n".join([f"frame {result.index}:", *result.lines]))
        except OSError as error:  # the terminal or the pipe has gone, and the file must not go with it
            self.unheard = error
            stream.stop.set()

    def follow(self, stream: Stream, source: Source, watchers: list[Any]) -> None:
        start = time.perf_counter()
        with contextlib.ExitStack() as stack:
            fps = source.steady_fps() if self.draws else 0
            write = self.output and stack.enter_context(recording(self.output, fps))
            try:
                for result in stream:
                    entry = {"frame": result.index, "seconds": round(result.time, 4), **result.facts}
                    if write:
                        write(result.picture if self.draws else entry, result.time)
                    self._print(result, entry, stream)
                    for watcher in watchers:
                        watcher.add(result)
                    self.count += 1
            except SourceLost as error:
                self.console.warn(str(error))
            self.seconds, self.was_stopped = time.perf_counter() - start, stream.stop.is_set()
            if not self.count:
                raise KeyboardInterrupt


def run_stream(
    device: Device, name: str, arguments: Namespace, options: Any, console: Console
) -> tuple[dict[str, Any], str]:
    run = _Run(device, arguments, console)
    with contextlib.ExitStack() as stack:
        window = arguments.show and stack.enter_context(Window(device.bundle.manifest.model, run.show))
        stream = stack.enter_context(run.open(name, options))
        source, watchers, page = stream.source, list[Any](), None
        assert source is not None
        stack.enter_context(_stopping(stream.stop))
        if source.camera:
            print(f"Camera {source.name} gives {source.camera}.", file=console.err)
        if window:
            window.on_close = stream.stop.set
            watchers.append(window)
        if arguments.serve:
            from vitis_offload.cli.run.viewing.serving import serving  # some images package Python's web server apart

            page = stack.enter_context(serving(arguments.serve, device, run.show, stream, console))
            watchers.append(page)
        run.follow(stream, source, watchers)
        wrote = f" Wrote {run.output}." if run.output else ""
        if page and not run.was_stopped:
            stays = run.count != arguments.frames
            if stays:
                print(f"{source.name} has ended.{wrote} The page stays until Ctrl-C.", file=console.err)
            page.linger(stays)
    if run.unheard:
        raise BrokenPipeError if run.unheard.errno in (errno.EPIPE, errno.EIO) else run.unheard
    if run.was_stopped and not (source.is_live or watchers):  # for those, that is the usual end
        console.warn(f"Stopped after {counted(run.count, 'frame')}.{wrote}")
        raise KeyboardInterrupt
    fps, threads = run.count / run.seconds, stream.settings.threads
    facts = {"input": source.name, "frames": run.count, "fps": fps, "threads": threads, "dropped": stream.dropped}
    summary = f"{counted(run.count, 'frame')} at {fps:.1f} frames a second, with {counted(threads, 'thread')}."
    summary += f" {counted(stream.dropped, 'stale frame')} dropped." * bool(stream.dropped)
    return {**facts, "camera": source.camera and vars(source.camera), "output": arguments.output}, summary + wrote
