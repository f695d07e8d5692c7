"""The simulator in the host's own Python. Under qemu it would take many minutes for a large model."""

from __future__ import annotations

import functools
import io
import os
import pickle
import subprocess
import sys
import threading

import numpy as np

from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator

_lock = threading.Lock()


@functools.cache
def _server(python: str, _process: int) -> subprocess.Popen[bytes]:
    package = os.path.dirname(sys.modules["vitis_offload"].__path__[0])
    env = {**os.environ, "PYTHONHOME": "", "PYTHONPATH": package}  # the home is the board's
    return subprocess.Popen([python, "-B", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)


def _packed(tensors: dict[str, np.ndarray]) -> bytes:
    """The two NumPys cannot read each other's pickles."""
    buffer = io.BytesIO()
    np.savez(buffer, **tensors)
    return buffer.getvalue()


def run(python: str, program: Program, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    with _lock:
        server = _server(python, os.getpid())
        pickle.dump((program, _packed(inputs)), server.stdin)
        server.stdin.flush()
        return dict(np.load(io.BytesIO(pickle.load(server.stdout))))


if __name__ == "__main__":
    while sys.stdin.buffer.peek():
        given, tensors = pickle.load(sys.stdin.buffer)
        pickle.dump(_packed(Simulator(given).run(np.load(io.BytesIO(tensors)))), sys.stdout.buffer, 4)
        sys.stdout.flush()
