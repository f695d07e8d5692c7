"""Runs work that uses VART in a child process, so that an abort or a hang ends in a message and not a core dump."""

from __future__ import annotations

import os
import resource
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable

from vitis_offload.errors import DeviceError
from vitis_offload.runtime import vart_device, vart_faults
from vitis_offload.runtime.manifest import Manifest

_HUNG = 86  # the child's exit status
_GRACE_SECONDS = 5


def _watch(patience: float) -> None:
    while True:
        time.sleep(0.2)
        if any(time.monotonic() - since > patience for since in list(vart_device.calls_under_way.values())):
            os._exit(_HUNG)


def _child(work: Callable[[], int], log: int, patience: float) -> None:
    status = 1
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(log, 2)
        threading.Thread(target=_watch, args=(patience,), daemon=True).start()
        status = work()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def guarded(work: Callable[[], int], manifest: Manifest, deadline: float | None = None) -> int:
    """Returns the exit status that `work` returns. Call it before any thread is started."""
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        child = os.fork()
        if child == 0:
            if deadline:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which works even if VART holds the GIL
                signal.setitimer(signal.ITIMER_REAL, deadline)
            _child(work, log.fileno(), vart_faults.timeout_seconds() + _GRACE_SECONDS)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        log.seek(0)
        said = log.read().decode(errors="replace")
    if status in (_HUNG, -signal.SIGALRM):
        raise DeviceError(vart_faults.TIMED_OUT)
    if status < 0 or status == 128 + signal.SIGABRT:
        raise vart_faults.explain(said, manifest)
    sys.stderr.write(said)
    return status
