"""Which cells a traced decoding can pass over: interval arithmetic bounds a score from one int8 value alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vitis_offload.bundle.cell_programs import LEVELS, OPERATIONS, CellProgram
from vitis_offload.bundle.manifest import port_map
from vitis_offload.dpu.program import Port
from vitis_offload.pipeline.detectors.tracing import Untraceable

_SLACK = 0.999  # so that no rounding keeps out a cell whose score passes
_USUAL = LEVELS.index(0.25)
_INTEGERS = np.arange(-128, 128)
_RISING: dict[str, Any] = {"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "tanh": np.tanh}
_RISING["sigmoid"] = lambda x: 1 / (1 + np.exp(-x))
Interval = tuple[Any, Any]


def _bounds(operation: str, a: Interval, b: Interval, c: Interval) -> Interval:
    """NaN stands for no bound."""
    if operation in _RISING:
        return _RISING[operation](a[0]), _RISING[operation](a[1])
    if operation == "where":  # its condition is 0 or 1
        return tuple(np.where(a[0] > 0, x, np.where(a[1] > 0, pick(x, y), y)) for x, y, pick in zip(b, c, _PICKS))
    # Each of the others is monotonic in either operand, so its extremes lie at the corners.
    corners = np.array(np.broadcast_arrays(*(getattr(np, operation)(x, y) for x in a for y in b)), float)
    has_pole = (b[0] <= 0) & (b[1] >= 0) if operation == "divide" else (a[0] < 0) & (operation == "power")
    return np.where(has_pole, np.nan, corners.min(0)), np.where(has_pole, np.nan, corners.max(0))


_PICKS = np.minimum, np.maximum


def _ceilings(program: CellProgram, ports: Sequence[Port], scores: list[int], known: int) -> np.ndarray:
    """The most that each score can be, for each int8 of the step `known`, whatever the cell's other values are."""
    values: list[Interval] = []
    maps = [port_map(port) for port in ports]
    for at, (code, a, b, c) in enumerate(np.reshape(program.steps[: 4 * max(scores) + 4], (-1, 4)).tolist()):
        if OPERATIONS[code] == "read":
            real = _INTEGERS * float(maps[a][0][c]) + float(maps[a][1][c])
            low, high = (real, real) if at == known else (real[0], real[-1])
        elif OPERATIONS[code] == "number":
            low, high = (pick(program.numbers[a : a + c]) for pick in (np.min, np.max))
        else:
            low, high = _bounds(OPERATIONS[code], values[a], values[b], values[c])
        values.append((np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)))
    return np.array([np.broadcast_to(values[score][1], _INTEGERS.shape) for score in scores])


def _least(ceilings: np.ndarray) -> list[int]:
    """For each level, the least int8 with which a score can be over it; 128 if none."""
    return [int(_INTEGERS[ceilings > level * _SLACK].min(initial=128)) for level in LEVELS]


def _part(program: CellProgram, score: int) -> tuple[CellProgram, list[int]]:
    """Only the steps that one score needs, and where they were."""
    steps, needed = np.reshape(program.steps, (-1, 4)).tolist(), {score}
    for at in range(score, -1, -1):
        if at in needed and OPERATIONS[steps[at][0]] not in ("read", "number"):
            needed.update(steps[at][1:])
    places = {old: new for new, old in enumerate(sorted(needed))}
    kept = [steps[at] if steps[at][0] < 2 else [steps[at][0], *(places[x] for x in steps[at][1:])] for at in places]
    return replace(program, steps=[value for step in kept for value in step]), list(places)


def gated(program: CellProgram, ports: Sequence[Port], classes: int) -> CellProgram:
    """One gate for all classes if there is an objectness, and otherwise one for each."""
    scores, gates = program.results[4 : 4 + classes], dict[int, list[int]]()
    with np.errstate(all="ignore"):
        for score in scores:
            part, places = _part(program, score)
            reads = [at for at, code in enumerate(part.steps[::4]) if OPERATIONS[code] == "read"]
            options = ((places[at], _least(_ceilings(part, ports, [len(places) - 1], at)[0])) for at in reads)
            if not (useful := [(read, least) for read, least in options if least[_USUAL] > -128]):
                raise Untraceable("no one value of a cell tells that its scores are low")
            for read, _ in useful if score == scores[0] else ():
                if (common := _least(_ceilings(program, ports, scores, read).max(0)))[_USUAL] > -128:
                    return replace(program, gates=[read, *common])
            read, least = max(useful, key=lambda option: option[1][_USUAL])
            gates[read] = np.minimum(gates.get(read, least), least).tolist()
    return replace(program, gates=[value for read, least in gates.items() for value in (read, *least)])
