"""A model's own decoding, as arithmetic on one cell's int8 values. c/src/vision/programs.cpp runs it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from vitis_offload.bundle.checked import number, typed

# A step is an operation and three numbers. For cell i:
#   read    the real value of the last subgraph's output a, at pixel b + i and channel c
#   number  numbers[a + i // b % c]
# and for the others they are earlier steps, as many as it takes.
OPERATIONS = (
    *("read", "number", "exp", "log", "sqrt", "sigmoid", "tanh"),
    *("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "greater", "where"),
)
LEVELS = (0.001, 0.01, 0.05, 0.1, 0.25, 0.4, 0.6)  # of confidence, that the gates are worked out for
_LARGEST = 1 << 30


@dataclass(frozen=True)
class CellProgram:
    """Cell i is row `first_row + i * row_step` of the model's outputs."""

    cells: int
    first_row: int
    row_step: int
    steps: list[int]
    numbers: list[float]
    results: list[int]  # the steps that give a row's corners, scores and points
    # Each is a step that reads, and then its least int8 for each level. A cell that reaches none scores no more.
    gates: list[int]


def read_program(data: Any) -> CellProgram:
    """The vision core checks what the numbers index."""
    cells, first_row, row_step = (number(data[key], 0, _LARGEST) for key in ("cells", "first_row", "row_step"))
    steps, results, gates = (
        [number(value, -128, _LARGEST) for value in typed(data[key], list)] for key in ("steps", "results", "gates")
    )
    return CellProgram(cells, first_row, row_step, steps, list(map(float, data["numbers"])), results, gates)
