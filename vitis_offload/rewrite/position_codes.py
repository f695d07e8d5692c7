"""Puts together a position code that depends on the data: sines and cosines of a few numbers, at many frequencies."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from vitis_offload.cpu.waves import waves
from vitis_offload.graph.source import Node, moved_values

_FEWEST_FREQUENCIES = 8


class _Angles(NamedTuple):
    """Each element is `source.ravel()[index] * frequency + phase`, or else the sine of that."""

    source: Node
    fields: np.ndarray  # index, frequency and phase, each in the shape of the value

    def moved(self, node: Node) -> _Angles:
        assert node.move is not None
        return self._replace(fields=np.stack([node.move(field) for field in self.fields]))


def _angles(node: Node) -> _Angles:
    if node.move:
        return _angles(node.args[0]).moved(node)
    constants = [arg.value for arg in node.args if arg.value is not None]
    if len(constants) == 1 and (node.op == "multiply" or (node.op == "divide" and node.args[0].value is None)):
        source, fields = _angles(next(arg for arg in node.args if arg.value is None))
        index, frequency, phase = (np.broadcast_to(field, node.shape) for field in fields)
        with np.errstate(all="ignore"):
            factor = constants[0].astype(float) ** (1 if node.op == "multiply" else -1)
            return _Angles(source, np.stack([index, frequency * factor, phase * factor]))
    index = np.arange(math.prod(node.shape), dtype=float).reshape(node.shape)
    return _Angles(node, np.stack([index, np.ones_like(index), np.zeros_like(index)]))


def _only_waves(node: Node) -> bool:
    pending = [node]
    while pending and (moved := moved_values(pending[-1]) or pending[-1].op in ("sin", "cos", "position_code")):
        pending[-1:] = [] if moved is True else moved
    return not pending


def _sines(node: Node) -> _Angles | None:
    """Of a value that has only waves. None if they have several sources."""
    if node.op == "position_code":
        fields = np.stack(np.broadcast_arrays(node.attrs["index"][:, None], *node.attrs["waves"]))
        return _Angles(node.args[0], fields.reshape(3, *node.shape))
    if node.op in ("sin", "cos"):
        found = _angles(node.args[0])
        found.fields[2] += math.pi / 2 * (node.op == "cos")
        return found
    parts = [part for part in map(_sines, moved_values(node)) if part]
    if len(parts) < len(moved_values(node)) or len({part.source for part in parts}) > 1:
        return None
    if node.move:
        return parts[0].moved(node)
    axis = 1 + node.attrs["axis"] % len(node.shape)
    return parts[0]._replace(fields=np.concatenate([part.fields for part in parts], axis))


def position_code(node: Node) -> Node | None:
    found = _sines(node) if node.op == "concat" and node.dtype == "float32" and _only_waves(node) else None
    if found is None or found.source.dtype != "float32" or not found.fields.size:
        return None
    fields = found.fields.reshape(3, -1)
    count = math.gcd(fields.shape[1], *np.flatnonzero(np.diff(fields[0])) + 1)  # for each number
    index, table = fields[0, ::count].astype(np.int32), fields[1:, :count].copy()
    if count < _FEWEST_FREQUENCIES or (fields[1:].reshape(2, -1, count) != table[:, None]).any():
        return None
    code = Node("position_code", [found.source], node.shape, attrs={"index": index, "waves": table}, origin=node.origin)
    code.build = lambda x: waves(x, index, table[0], table[1], code.shape)
    return code
