"""The kernel of a position code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from tvm import relax, te

from vitis_offload.cpu.schedules import scheduled_call

_LANES = 16  # several vectors, since a Cortex-A53 would wait for each step of one
_TURNS = np.cos(np.linspace(0, math.pi, 200)) / 2
# Of sin(2 pi t) / t in t squared, for half a turn either way. The sine is right to 1e-5.
_COEFFICIENTS = np.polyfit(_TURNS**2, np.sin(2 * math.pi * _TURNS) / _TURNS, 5).tolist()


def waves(x: Any, index: np.ndarray, frequencies: np.ndarray, phases: np.ndarray, shape: tuple[int, ...]) -> Any:
    """A row of sin(number * frequency + phase) for each of these elements of x."""
    builder, count = relax.BlockBuilder.current(), len(frequencies)
    numbers = builder.normalize(relax.op.take(relax.op.flatten(x), relax.const(index), 0))
    tables = [builder.normalize(relax.const(table / (2 * math.pi), "float32")) for table in (frequencies, phases)]

    def compute(numbers: Any, frequencies: Any, phases: Any) -> Any:
        def sine(row: Any, column: Any) -> Any:
            turns = numbers[row] * frequencies[column] + phases[column]
            turns -= te.floor(turns + 0.5)
            square = turns * turns  # by pairs of terms, which wait less for each other
            high, middle, low = (square * _COEFFICIENTS[at] + _COEFFICIENTS[at + 1] for at in (0, 2, 4))
            return ((high * (square * square) + middle) * (square * square) + low) * turns

        return te.compute((len(index), count), sine, name="result")

    def schedule(plan: Any) -> None:
        lanes = max(size for size in range(1, _LANES + 1) if count % size == 0)
        plan.vectorize(plan.split(plan.get_loops(plan.get_sblock("result"))[-1], [None, lanes])[1])

    return relax.op.reshape(scheduled_call(builder, "position_code", compute, [numbers, *tables], schedule), shape)
