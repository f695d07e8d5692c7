"""Settings for the whole process, which the command may choose and a library may not."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import TypeVar

# PyTorch and NumPy each have a pool of threads that spins while idle. Work passes between the two at every layer, so
# each pool would take the cores from the other, and from any other program.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "2000", "OPENBLAS_THREAD_TIMEOUT": "14"}
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_Result = TypeVar("_Result")
_arrived: set[int] = set()


def ending_signals() -> list[signal.Signals]:
    """Those that ask the command to end. Under nohup, a hangup does not."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def end_as_for_ctrl_c() -> None:
    """So that unfinished files are closed or removed."""

    def interrupt(number: int, _: object) -> None:
        is_echo = number == signal.SIGHUP and number in _arrived  # it comes from the terminal, and from the shell
        _arrived.add(number)
        is_ending = isinstance(sys.exc_info()[1], KeyboardInterrupt)
        if number == signal.SIGINT or not (is_echo or is_ending):
            raise KeyboardInterrupt

    _arrived.clear()
    for number in ending_signals():
        if number != signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


def interruptible(work: Callable[[], _Result]) -> _Result:
    """An interrupt inside one of TVM's callbacks comes out of it as an error of another kind."""
    try:
        return work()
    except Exception:
        if _arrived:
            raise KeyboardInterrupt from None
        raise


def tune() -> None:
    """Call this before NumPy or PyTorch is imported. What the user has set stays."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _SHORT_SPINS.items():
            os.environ.setdefault(name, value)
    # Calibration makes a new array of hundreds of megabytes at every layer, and small pages double what that costs.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Importing PyTorch and TVM makes a million lasting objects. Searching them for garbage again and again, and once
    # more on the way out, takes seconds.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
