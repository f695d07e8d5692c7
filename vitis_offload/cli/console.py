"""All that the command prints. Results go to stdout; progress, warnings and errors to stderr."""

from __future__ import annotations

import bisect
import contextlib
import json
import logging
import math
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from vitis_offload.errors import OffloadError
from vitis_offload.progress import Progress

_USER_ERROR, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141
_PLAIN_UPDATE_SECONDS, _SECONDS_TO_SETTLE = 15, 5
_SHARE_TO_SETTLE, _UNEVEN = 0.15, 1.4


def _own_copy(descriptor: int) -> IO[str]:
    return os.fdopen(os.dup(descriptor), "w", buffering=1, errors="backslashreplace")


class Pace:
    """Tells the time left only while the later half of a step so far has gone at about the pace of the earlier."""

    def __init__(self) -> None:
        self._seen: list[tuple[float, float]] = []

    def time_left(self, seconds: float, done: float) -> str:
        if not self._seen or seconds - self._seen[-1][0] > 0.1:
            self._seen.append((seconds, done))
        if not _SHARE_TO_SETTLE <= done < 1 or seconds < _SECONDS_TO_SETTLE:
            return ""
        then, halfway = self._seen[max(0, bisect.bisect(self._seen, (seconds / 2, 1)) - 1)]
        if not 0 < then < seconds or not 1 / _UNEVEN <= (done - halfway) / (seconds - then) * seconds / done <= _UNEVEN:
            return ""
        left = seconds * (1 - done) / done
        return f"about {round(left / 60)} min left" if left >= 90 else f"about {10 * math.ceil(left / 10)} s left"


class Console(Progress):
    """While it is open, whatever dependencies print, from Python or from C, goes to a log. OFFLOAD_DEBUG=1 shows it."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._warned: set[str] = set()
        self._is_listing = False

    def __enter__(self) -> Console:
        self.out, self.err = _own_copy(1), _own_copy(2)
        self._stack = contextlib.ExitStack()
        os.dup2(2, 1)
        if not os.environ.get("OFFLOAD_DEBUG"):
            with contextlib.suppress(OSError):  # a full disk must not hide the real error
                log = self._stack.enter_context(tempfile.TemporaryFile())
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            self._stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            logging.disable(logging.CRITICAL)
        return self

    def __exit__(self, *_: object) -> None:
        logging.disable(logging.NOTSET)
        for descriptor, stream, own in ((1, sys.stdout, self.out), (2, sys.stderr, self.err)):
            with contextlib.suppress(OSError):
                stream.flush()
            os.dup2(own.fileno(), descriptor)
            with contextlib.suppress(OSError):
                own.close()
        self._stack.close()

    def reporting(self, work: Callable[[], int | None]) -> int:
        """Run a command, and turn whatever stops it into a message and an exit status."""
        try:
            try:
                return work() or 0
            finally:
                if self._is_listing:  # what was printed so far stays valid JSON
                    self.result({}, "")
        except KeyboardInterrupt:
            print("offload: interrupted.", file=self.err)
            return _INTERRUPTED
        except BrokenPipeError:
            return _BROKEN_PIPE
        except (OffloadError, OSError) as error:
            message = str(error)
        except MemoryError:
            message = "Out of memory. Use a smaller input, or --effort fast."
        except ImportError as error:
            message = (
                f"This needs {error.name or error}, which is not here. On a board, run the command on the host instead."
            )
        except Exception:
            print(f"{traceback.format_exc()}offload: this is a fault in offload. Please report it.", file=self.err)
            return 1
        print(f"offload: {message}", file=self.err)
        return _USER_ERROR

    def say(self, text: str) -> None:
        if not self.as_json:
            print(text, file=self.out)

    def entry(self, data: Mapping[str, object], text: str) -> None:
        """One of `results`, printed at once, so that a long stream needs no memory."""
        if self.as_json:
            self.out.write((",\n" if self._is_listing else '{"results": [\n') + json.dumps(data))
            self._is_listing = True
        self.say(text)

    def result(self, data: Mapping[str, object], text: str) -> None:
        text = json.dumps(data, indent=1) if self.as_json else text
        if self._is_listing:
            self._is_listing, text = False, f"]{',' * bool(data)}{text[1:]}"
        print(text, file=self.out)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            print(f"warning: {message}", file=self.err)

    @contextlib.contextmanager
    def step(self, title: str) -> Iterator[Callable[[float], None]]:
        try:
            bar = self._bar(title) if self.err.isatty() else None
        except ImportError:  # a board has no rich
            bar = None
        start = last = time.monotonic()
        time_left = Pace().time_left
        if bar:
            with bar:
                yield lambda done: bar.update(
                    bar.task_ids[0], total=1, completed=done, left=time_left(time.monotonic() - start, done)
                )
            return
        print(f"{title}...", file=self.err)

        def advance(done: float) -> None:
            nonlocal last
            left = time_left(time.monotonic() - start, done)
            if time.monotonic() - last > _PLAIN_UPDATE_SECONDS:
                last = time.monotonic()
                print(f"  {done:.0%}, {left}".rstrip(", "), file=self.err)

        yield advance

    def _bar(self, title: str) -> Any:
        from rich import console, progress

        columns = (progress.SpinnerColumn(), "{task.description}", progress.BarColumn(), progress.TimeElapsedColumn())
        bar = progress.Progress(
            *columns,
            "{task.fields[left]}",
            console=console.Console(file=self.err),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task(title, total=None, left="")
        return bar
