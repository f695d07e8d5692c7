"""Runs work that uses VART in a child process, so that an abort or a hang ends in a message and not a core dump."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable

from vitis_offload.bundle.contents import Bundle
from vitis_offload.runtime.board import calls_under_way, dpu_facts, vart_faults

_HUNG = 86  # the child's exit status
_GRACE_SECONDS = 5
_CLOSING_SECONDS = 10  # for an interrupted child to finish its files
_RLIMIT_CORE = 4


def _watch(patience: float) -> None:
    while calls_under_way.longest_seconds() <= patience:
        time.sleep(0.2)
    os._exit(_HUNG)


def _child(work: Callable[[], int], log: int, patience: float) -> None:
    status = 1
    try:
        # PetaLinux packages the `resource` module apart from Python.
        ctypes.CDLL(None).setrlimit(_RLIMIT_CORE, (ctypes.c_ulong * 2)(0, 0))
        os.dup2(log, 2)
        threading.Thread(target=_watch, args=(patience,), daemon=True).start()
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def _interrupt(child: int) -> int | None:
    """The child's wait status, if it stops in time."""
    os.kill(child, signal.SIGINT)
    deadline = time.monotonic() + _CLOSING_SECONDS
    while time.monotonic() < deadline:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return status
        time.sleep(0.05)
    return None


def _exit_status(child: int) -> int:
    status = None
    try:
        status = os.waitpid(child, 0)[1]
    except KeyboardInterrupt:
        status = _interrupt(child)
        if status is None or os.WIFSIGNALED(status):
            raise
    finally:
        if status is None:
            os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(status)


def guarded(work: Callable[[], int], bundle: Bundle, deadline: float | None = None) -> int:
    """Returns the exit status that `work` returns. Call it before any thread is started."""
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        child = os.fork()
        if child == 0:
            if deadline:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which works even if VART holds the GIL
                signal.setitimer(signal.ITIMER_REAL, deadline)
            _child(work, log.fileno(), dpu_facts.timeout_seconds() + _GRACE_SECONDS)
        status = _exit_status(child)
        log.seek(0)
        said = log.read().decode(errors="replace")
    running = [bundle.manifest.subgraphs[index] for index in calls_under_way.take_subgraph_indices()]
    if status in (_HUNG, -signal.SIGALRM):
        raise vart_faults.unanswered(said, bundle, running)
    if status < 0 or status == 128 + signal.SIGABRT:
        raise vart_faults.explain(said, bundle, running)
    sys.stderr.write(said)
    return status
