"""One recurrent layer: a product of all its inputs at once, which the DPU can run, and then a loop over the steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import relax, tirx
from tvm.script.ir_builder import tirx as T

from vitis_offload.frontend.lowering.expressions import cast, constant, dims, emit
from vitis_offload.frontend.lowering.loops import counting, lanes, looped, scratch
from vitis_offload.graph.source import Work

_PANEL = 16  # columns of weights whose sums stay in registers
GATES = {"rnn": 1, "gru": 3, "lstm": 4}
USUAL_ACTIVATIONS = {"rnn": ("tanh",), "gru": ("sigmoid", "tanh"), "lstm": ("sigmoid", "tanh", "tanh")}
ACTIVATIONS = {"sigmoid": tirx.sigmoid, "tanh": tirx.tanh, "relu": lambda x: tirx.max(x, 0.0)}


@dataclass
class Recurrent:
    """Each array has the directions first. Gates are in PyTorch's order: reset, keep, new; or in, forget, new, out."""

    kind: str
    input_weights: np.ndarray
    hidden_weights: np.ndarray
    biases: np.ndarray  # the input's, then the hidden values'
    activations: Sequence[str]
    projection: np.ndarray | None = None  # of an LSTM's hidden values
    reverse: bool = False  # a second direction always is
    resets_first: bool = False  # a GRU's hidden values, rather than their product
    batch_first: bool = False

    @property
    def width(self) -> int:
        return self.hidden_weights.shape[1] // GATES[self.kind]

    @property
    def matrices(self) -> list[np.ndarray]:
        """What a step multiplies by, in turn."""
        if self.resets_first:
            return np.split(self.hidden_weights, [2 * self.width], 1)
        return [self.hidden_weights] if self.projection is None else [self.hidden_weights, self.projection]


def _in_panels(matrix: np.ndarray) -> np.ndarray:
    whole = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % _PANEL), (0, 0)])
    return whole.reshape(len(matrix), -1, _PANEL, matrix.shape[2]).swapaxes(2, 3)


class _Loop:
    """Writes the statements. The state lives in the outputs that return it."""

    def __init__(self, layer: Recurrent, steps: int, samples: int) -> None:
        self.layer, self.steps, self.samples = layer, steps, samples
        self.directions, _, self.hidden_width = layer.hidden_weights.shape
        self.widths = [self.hidden_width, *[layer.width] * (layer.kind == "lstm")]
        self.curves = [ACTIVATIONS[name] for name in layer.activations]

    def _multiply(self, index: int, values: Any) -> None:
        """A panel serves all the samples while it is in the cache."""
        _, columns, terms = self.layer.matrices[index].shape
        with counting(-(-columns // _PANEL)) as panel, counting(self.samples) as n:
            sums = scratch(_PANEL, scope="local")
            with lanes(_PANEL) as j:
                sums[j] = 0.0
            with counting(terms) as k, lanes(_PANEL) as j:
                sums[j] += values(n, k) * self.panels[index][self.direction, panel, k, j]
            with lanes(_PANEL) as j:
                self.products[index][n, panel * _PANEL + j] = sums[j]

    def _at(self, n: Any) -> tuple[Any, Any]:
        return (n, self.time) if self.layer.batch_first else (self.time, n)

    def _fed(self, n: Any, gate: int, j: Any) -> Any:
        column, columns = gate * self.layer.width + j, self.layer.input_weights.shape[1]
        return self.fed[(*self._at(n), self.direction * columns + column)] + self.biases[self.direction, 0, column]

    def _recalled(self, n: Any, gate: int, j: Any) -> Any:
        column, apart = gate * self.layer.width + j, self.layer.resets_first and gate == 2
        return (self.products[1][n, j] if apart else self.products[0][n, column]) + self.biases[
            self.direction, 1, column
        ]

    def _gate(self, n: Any, gate: int, j: Any, curve: int = 0) -> Any:
        return self.curves[curve](T.bind(self._fed(n, gate, j) + self._recalled(n, gate, j)))

    def _rnn(self, n: Any, j: Any) -> Any:
        return self._gate(n, 0, j)

    def _gru(self, n: Any, j: Any) -> Any:
        recalled = self._recalled(n, 2, j) * (1.0 if self.layer.resets_first else self._gate(n, 0, j))
        new = T.bind(self.curves[1](T.bind(self._fed(n, 2, j) + recalled)))
        return new + self._gate(n, 1, j) * (self.state[0][self.direction, n, j] - new)

    def _lstm(self, n: Any, j: Any) -> Any:
        cells, at = self.state[1], (self.direction, n, j)
        cell = T.bind(self._gate(n, 1, j) * cells[at] + self._gate(n, 0, j) * self._gate(n, 2, j, 1))
        cells[at] = tirx.Select(self.time < self.lengths[n], cell, cells[at])
        return self._gate(n, 3, j) * self.curves[2](cell)

    def _step(self) -> None:
        layer, hidden, fresh = self.layer, self.state[0], self.fresh
        self._multiply(0, lambda n, k: hidden[self.direction, n, k])
        if layer.resets_first:
            with counting(self.samples) as n, counting(layer.width) as j:
                fresh[n, j] = self._gate(n, 0, j) * hidden[self.direction, n, j]
            self._multiply(1, lambda n, k: fresh[n, k])
        with counting(self.samples) as n, counting(layer.width) as j:
            fresh[n, j] = {"rnn": self._rnn, "gru": self._gru, "lstm": self._lstm}[layer.kind](n, j)
        if layer.projection is not None:
            self._multiply(1, lambda n, k: self.fresh[n, k])
        results = fresh if layer.projection is None else self.products[1]
        with counting(self.samples) as n, counting(self.hidden_width) as j:
            counts, at = self.time < self.lengths[n], (self.direction, n, j)
            hidden[at] = tirx.Select(counts, results[n, j], hidden[at])
            self.sequence[(*self._at(n), self.direction * self.hidden_width + j)] = tirx.Select(counts, hidden[at], 0.0)

    def write(self, fed: Any, biases: Any, lengths: Any, *rest: Any) -> None:
        self.fed, self.biases, self.lengths = fed, biases, lengths
        matrices, count = self.layer.matrices, len(self.widths)
        self.panels, (*first, self.sequence), self.state = (
            rest[: len(matrices)],
            rest[len(matrices) : -count],
            rest[-count:],
        )
        self.products = [scratch(self.samples, matrix.shape[1] + _PANEL) for matrix in matrices]
        self.fresh = scratch(self.samples, self.layer.width)
        with counting(self.directions) as direction:
            for state, given, width in zip(self.state, first, self.widths):
                with counting(self.samples) as n, counting(width) as j:
                    state[direction, n, j] = given[direction, n, j]
            with counting(self.steps) as step:
                backwards = direction + int(self.layer.reverse) > 0
                self.direction, self.time = direction, T.bind(tirx.Select(backwards, self.steps - 1 - step, step))
                self._step()

    def work(self) -> Work:
        """Every step reads all its weights again."""
        layer, weights = self.layer, sum(_in_panels(matrix).size for matrix in self.layer.matrices)
        gates = self.steps * self.samples * self.directions * layer.width
        curves = GATES[layer.kind] + (layer.kind == "lstm")
        return Work(self.steps * weights + gates * curves, self.steps * self.samples * weights, gates * curves)


def recurred(layer: Recurrent, x: Any, state: Sequence[Any], lengths: Any = None) -> list[Any]:
    """The hidden values of all steps, with the directions side by side; then the last state.

    A state is the hidden values and an LSTM's cells, each [direction, sample, width]. None stands for zeros.
    Past its length, a sample keeps its state and gives zeros.
    """
    steps, samples = dims(x)[1::-1] if layer.batch_first else dims(x)[:2]
    loop, weights = _Loop(layer, steps, samples), layer.input_weights.reshape(-1, dims(x)[2])
    fed = emit(relax.op.matmul(cast(x, "float32"), constant(weights.T, "float32")))
    lengths = constant([steps] * samples, "int64") if lengths is None else cast(lengths, "int64")
    shapes = [(loop.directions, samples, width) for width in loop.widths]
    first = [constant(np.zeros(s), "float32") if y is None else cast(y, "float32") for y, s in zip(state, shapes)]
    panels = [constant(_in_panels(matrix), "float32") for matrix in layer.matrices]
    args = [fed, constant(layer.biases, "float32"), lengths, *panels, *first]
    return looped(
        layer.kind, loop.write, args, [(*dims(x)[:2], loop.directions * loop.hidden_width), *shapes], loop.work()
    )
