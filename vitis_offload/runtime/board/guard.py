"""Runs work that uses VART in a child process, which the next piece of work need not share."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable

from vitis_offload.bundle.contents import Bundle
from vitis_offload.runtime.board import vart_faults

_RLIMIT_CORE = 4


def _child(work: Callable[[], None], log: int, deadline: float) -> None:
    try:
        # PetaLinux packages the `resource` module apart from Python.
        ctypes.CDLL(None).setrlimit(_RLIMIT_CORE, (ctypes.c_ulong * 2)(0, 0))
        os.dup2(log, 2)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which works even if VART holds the GIL
        signal.setitimer(signal.ITIMER_REAL, deadline)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def guarded(work: Callable[[], None], bundle: Bundle, deadline: float) -> None:
    """Raises a DeviceError unless the work returns within those seconds. Call it before any thread is started."""
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        child = os.fork()
        if child == 0:
            _child(work, log.fileno(), deadline)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except KeyboardInterrupt:
            os.kill(child, signal.SIGKILL)
            raise
        log.seek(0)
        if status:
            raise vart_faults.explain(log.read().decode(errors="replace"), bundle, timed_out=status == -signal.SIGALRM)
