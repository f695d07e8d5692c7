"""Follows each box back through the CPU part, to the int8 values of the one cell that it is made from."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Sequence

import numpy as np

from vitis_offload.bundle.cell_programs import OPERATIONS, CellProgram
from vitis_offload.graph.source import Node
from vitis_offload.partitioning.partitioner import Partition

_MOST_PROGRAMS, _MOST_STEPS = 64, 50_000
_FOLDS = {"sum": "add", "mean": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class Untraceable(Exception):
    """It says why, as in "it has a cumsum"."""


class _Unlike(Exception):
    """The rows are not all made in one way. Those of one label may be."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels


def _alike(labels: np.ndarray) -> int:
    if np.ptp(labels):
        raise _Unlike(labels)
    return int(labels[0])


def _numbered(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _digest(places: np.ndarray) -> bytes:
    return hashlib.sha1(places.tobytes(), usedforsecurity=False).digest()


def _repeating(values: np.ndarray) -> tuple[int, np.ndarray]:
    """How often each is repeated, and the shortest run that gives them all, as a grid's columns or rows do."""
    changes = np.flatnonzero(np.diff(values)) + 1
    repeat = int(np.gcd.reduce([len(values), *changes]))
    run = values[::repeat]
    periods = (n for n in range(1, len(run) + 1) if not len(run) % n and (run.reshape(-1, n) == run[:n]).all())
    return repeat, run[: next(periods)]


class _Tracer:
    """A value is one element of a node for each of some rows. It becomes a step of their program."""

    def __init__(self, partition: Partition) -> None:
        self.partition, self.ports = partition, partition.subgraphs[-1].output_keys
        self.steps: dict[tuple[int, ...], int] = {}
        self.numbers: list[float] = []
        self._runs: dict[bytes, int] = {}
        self._values: dict[tuple[Node, bytes], int] = {}
        self._places: dict[tuple[Node, int], np.ndarray] = {}

    def step(self, operation: str, *operands: int) -> int:
        if len(self.steps) > _MOST_STEPS:
            raise Untraceable("each box takes too many steps")
        return self.steps.setdefault((OPERATIONS.index(operation), *operands, 0, 0)[:4], len(self.steps))

    def number(self, values: np.ndarray | float) -> int:
        repeat, run = _repeating(np.nan_to_num(np.atleast_1d(values).astype(np.float32)))
        if run.tobytes() not in self._runs:
            self._runs[run.tobytes()] = len(self.numbers)
            self.numbers += run.tolist()
        return self.step("number", self._runs[run.tobytes()], repeat if len(run) > 1 else 1, len(run))

    def _clipped(self, x: int, low: float, high: float) -> int:
        return self.step("minimum", self.step("maximum", x, self.number(low)), self.number(high))

    def _folded(self, operation: str, parts: Sequence[int]) -> int:
        return functools.reduce(functools.partial(self.step, operation), parts)

    def _read(self, node: Node, at: np.ndarray) -> int:
        layer, order = self.partition.downloads[node]
        if layer not in self.ports or layer.gives_index:
            raise Untraceable("it takes more than the last subgraph's values")
        places = np.unravel_index(at, node.shape)
        held = np.ravel_multi_index([places[axis] for axis in order], [node.shape[axis] for axis in order])
        pixels, channels = np.divmod(held, layer.shape[2])
        channel = _alike(channels)
        if (np.diff(pixels) != 1).any():
            raise Untraceable("its rows do not follow the cells one by one")
        return self.step("read", self.ports.index(layer), int(pixels[0]), channel)

    def _operand(self, node: Node, index: int, at: np.ndarray) -> int:
        """Of an operator that moves or broadcasts it."""
        arg = node.args[index]
        if (node, index) not in self._places:
            numbers = _numbered(arg.shape)
            self._places[node, index] = np.ravel(
                node.move(numbers) if node.move else np.broadcast_to(numbers, node.shape)
            )
        return self.value(arg, self._places[node, index][at])

    def _joined(self, node: Node, at: np.ndarray) -> int:
        axis, places = node.attrs["axis"], list(np.unravel_index(at, node.shape))
        starts = np.cumsum([0, *(arg.shape[axis] for arg in node.args)])
        part = _alike(np.searchsorted(starts, places[axis], "right") - 1)
        places[axis] = places[axis] - starts[part]
        return self.value(node.args[part], np.ravel_multi_index(places, node.args[part].shape))

    def _softmax(self, node: Node, at: np.ndarray) -> int:
        axis = node.attrs["axis"] % len(node.shape)
        inner = math.prod(node.shape[axis + 1 :])
        own = _alike(at // inner % node.shape[axis])
        key = node, b"softmax" + _digest(first := at - own * inner)
        if key not in self._values:  # the logarithm of the sum, which all classes share
            logits = [self.value(node.args[0], first + index * inner) for index in range(node.shape[axis])]
            largest = self._folded("maximum", logits)
            total = self._folded("add", [self.step("exp", self.step("subtract", x, largest)) for x in logits])
            self._values[key] = self.step("add", largest, self.step("log", total))
        # It is never above 0 anyway, but the gates must be able to see that.
        logarithm = self.step("subtract", self.value(node.args[0], at), self._values[key])
        logarithm = self.step("minimum", logarithm, self.number(0))
        return logarithm if "log" in node.op else self.step("exp", logarithm)

    def _reduced(self, node: Node, at: np.ndarray) -> int:
        x, named = node.args[0], node.attrs["axis"]
        axes = range(len(x.shape)) if named is None else named
        table = np.moveaxis(_numbered(x.shape), axes, range(len(axes))).reshape(-1, math.prod(node.shape))
        result = self._folded(_FOLDS[node.op], [self.value(x, places[at]) for places in table])
        return self.step("divide", result, self.number(len(table))) if node.op == "mean" else result

    def _product(self, node: Node, at: np.ndarray) -> int:
        left, right = node.args
        if len(right.shape) > 2:
            raise Untraceable("it multiplies batches of matrices")
        length, columns = right.shape[0], math.prod(right.shape[1:])
        row, column = np.divmod(at, columns)
        pairs = [(self.value(left, row * length + k), self.value(right, k * columns + column)) for k in range(length)]
        return self._folded("add", [self.step("multiply", *pair) for pair in pairs])

    def _pointwise(self, node: Node, at: np.ndarray) -> int:
        step, number, op = self.step, self.number, node.op.removeprefix("nn.")
        spelled = {
            "negative": lambda x: step("multiply", x, number(-1)),
            "abs": lambda x: step("maximum", x, step("multiply", x, number(-1))),
            "square": lambda x: step("multiply", x, x),
            "rsqrt": lambda x: step("divide", number(1), step("sqrt", x)),
            "relu": lambda x: step("maximum", x, number(0)),
            "silu": lambda x: step("multiply", x, step("sigmoid", x)),
            "clip": lambda x: self._clipped(x, node.attrs["min"], node.attrs["max"]),
            "less": lambda x, y: step("greater", y, x),
            "less_equal": lambda x, y: step("subtract", number(1), step("greater", x, y)),
            "greater_equal": lambda x, y: step("subtract", number(1), step("greater", y, x)),
            **({"astype": lambda x: x} if node.dtype.startswith("float") else {}),
        }
        if op not in (*spelled, *OPERATIONS):
            raise Untraceable(f"it has a {op}")
        operands = [self._operand(node, index, at) for index in range(len(node.args))]
        return spelled[op](*operands) if op in spelled else step(op, *operands)  # type: ignore[operator]

    def _traced(self, node: Node, at: np.ndarray) -> int:
        if node.value is not None:
            return self.number(node.value.ravel()[at])
        if node in self.partition.downloads:
            return self._read(node, at)
        if node.move:
            return self._operand(node, 0, at)
        if node.op in _FOLDS:
            return self._reduced(node, at)
        ways = {"concat": self._joined, "matmul": self._product}
        return ways.get(node.op, self._softmax if "softmax" in node.op else self._pointwise)(node, at)

    def value(self, node: Node, at: np.ndarray) -> int:
        """`at` has a place for each row, among the node's elements taken flat."""
        if (key := (node, _digest(at))) not in self._values:
            self._values[key] = self._traced(node, at)
        return self._values[key]


def _program(partition: Partition, rows: np.ndarray) -> CellProgram:
    tracer, results = _Tracer(partition), []
    for output in partition.source.outputs:
        width = math.prod(output.shape[2:])
        results += [tracer.value(output, rows * width + column) for column in range(width)]
    if len(apart := np.unique(np.diff(rows))) > 1:
        raise Untraceable("the rows of one scale are not evenly spaced")
    steps = [value for step in tracer.steps for value in step]
    return CellProgram(len(rows), int(rows[0]), int(apart.sum()), steps, tracer.numbers, results, [])


def traced(partition: Partition) -> list[CellProgram]:
    """One program, still without gates, for each scale and anchor. Every output has its rows along its second axis."""
    programs, waiting = list[CellProgram](), [np.arange(partition.source.outputs[0].shape[1])]
    while waiting:
        if len(programs) + len(waiting) > _MOST_PROGRAMS:
            raise Untraceable("its rows are made in too many different ways")
        rows = waiting.pop()
        try:
            programs.append(_program(partition, rows))
        except _Unlike as unlike:
            waiting += [rows[unlike.labels == label] for label in np.unique(unlike.labels)[::-1]]
    return programs
