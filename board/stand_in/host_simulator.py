"""The simulator in the host's own Python. Under qemu it would take many minutes for a large model."""

from __future__ import annotations

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import xir

from vitis_offload.dpu.simulator import Simulator


def _packed(tensors: dict[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **tensors)
    return buffer.getvalue()


def run(python: str, xmodel: Path, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    command = [python, "-E", __file__, str(xmodel)]  # -E, since PYTHONHOME is the board's
    answer = subprocess.run(command, input=_packed(inputs), stdout=subprocess.PIPE, check=True).stdout
    return dict(np.load(io.BytesIO(answer)))


if __name__ == "__main__":
    given = np.load(io.BytesIO(sys.stdin.buffer.read()))
    sys.stdout.buffer.write(_packed(Simulator(xir.program_in(Path(sys.argv[1]))).run(given)))
