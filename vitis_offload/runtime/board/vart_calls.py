"""Calls into VART, made so that its abort does not end the process.

VART aborts on a time-out, and on most other faults. So each call is made on a thread apart. If that thread aborts, the
handler of SIGABRT wakes the caller and never returns, which leaves the abort unfinished for good. VART then keeps
whatever locks it held, so every later call fails at once. Any other thread's abort takes its course.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import queue
import signal
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from vitis_offload.runtime.board import dpu_facts

Result = TypeVar("Result")
_GRACE_SECONDS, _LOOK_SECONDS = 5, 0.5
_LOG_BYTES = 8192
_libc = ctypes.CDLL(None)


class Stopped(Exception):
    """VART aborted, or does not return."""

    def __init__(self, log: str, timed_out: bool, culprit: object) -> None:
        self.log, self.timed_out, self.culprit = log, timed_out, culprit


class _Call:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.work, self.done = work, threading.Lock()
        self.result: Any = None
        self.error: BaseException | None = None
        self.aborted = False
        self.done.acquire()


class _Process:
    lock = threading.Lock()
    stopped: Stopped | None = None
    last_return = 0.0  # a call may wait long for its core, as long as others finish
    own = threading.local()  # a caller's `worker`, and a worker's `call`
    earlier_action: Any = None


def _serve(calls: queue.SimpleQueue[_Call | None]) -> None:
    while call := calls.get():
        _Process.own.call = call
        try:
            call.result = call.work()
        except BaseException as error:
            call.error = error
        _Process.last_return = time.monotonic()
        call.done.release()
        call = _Process.own.call = None


class _Worker:
    """Its thread ends with the caller's."""

    def __init__(self) -> None:
        self.calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self.process = os.getpid()
        threading.Thread(target=_serve, args=(self.calls,), name="VART", daemon=True).start()
        weakref.finalize(self, self.calls.put, None).atexit = False


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _on_abort(number: int) -> None:
    if call := getattr(_Process.own, "call", None):
        call.aborted = True
        call.done.release()
        threading.Event().wait()
    _libc.sigaction(number, _Process.earlier_action, None)
    signal.raise_signal(number)


def _worker() -> _Worker:
    worker = getattr(_Process.own, "worker", None)
    if worker and worker.process == os.getpid():
        return worker
    with _Process.lock:
        if _Process.earlier_action is None:
            _Process.earlier_action = ctypes.create_string_buffer(256)  # room for any `struct sigaction`
            _libc.sigaction(signal.SIGABRT, None, _Process.earlier_action)
            _libc.signal(signal.SIGABRT, _on_abort)
    _Process.own.worker = _Worker()
    return _Process.own.worker


def _printed() -> str:
    """The end of stderr, if that is a file that can be read, as it is under the commands."""
    with contextlib.suppress(OSError):
        return os.pread(2, _LOG_BYTES, max(0, os.fstat(2).st_size - _LOG_BYTES)).decode(errors="replace")
    return ""


def protected(work: Callable[[], Result], owner: object, timed: bool) -> Result:
    """Raises Stopped where VART would end the process, with the owner of the call that did it.

    A `timed` call is a run on the DPU.
    """
    call, start = _Call(work), time.monotonic()
    if not _Process.stopped:
        _worker().calls.put(call)
    while not _Process.stopped and not call.done.acquire(timeout=_LOOK_SECONDS):
        waited = time.monotonic() - max(start, _Process.last_return)
        if timed and waited > dpu_facts.timeout_seconds() + _GRACE_SECONDS:
            _Process.stopped = Stopped(_printed(), True, owner)
    if call.aborted:
        timed_out = timed and time.monotonic() - start >= dpu_facts.timeout_seconds()
        _Process.stopped = _Process.stopped or Stopped(_printed(), timed_out, owner)
    if first := _Process.stopped:
        raise Stopped(first.log, first.timed_out, first.culprit)
    if call.error:
        raise call.error
    return call.result
