"""Settings for the whole process, which the command may choose and a library may not."""

from __future__ import annotations

import atexit
import gc
import os
import signal

# PyTorch and NumPy each have a pool of threads that spins while idle. Work passes between the two at every layer, so
# each pool would take the cores from the other, and from any other program.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "2000", "OPENBLAS_THREAD_TIMEOUT": "14"}
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def ending_signals() -> list[signal.Signals]:
    """Those that ask the command to end. Under nohup, a hangup does not."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def end_as_for_ctrl_c() -> None:
    """So that unfinished files are closed or removed."""

    def interrupt(number: int, _: object) -> None:
        signal.signal(number, lambda *_: None)  # a hangup comes twice: from the terminal, and from the shell
        raise KeyboardInterrupt

    for number in ending_signals()[1:]:
        signal.signal(number, interrupt)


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
