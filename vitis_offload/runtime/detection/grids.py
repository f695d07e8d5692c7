"""Candidates straight from the DPU's int8 outputs: scores are compared as integers, and only what passes is decoded."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from vitis_offload.bundle.detection import Field, Grid
from vitis_offload.bundle.manifest import port_map
from vitis_offload.dpu.program import Port
from vitis_offload.runtime.detection.head import Candidates, Head, sigmoid, softmax

_EVERY_INT8 = np.arange(256).astype(np.int8)  # negative ones last, where indexing by them looks
_SLACK = 1e-3  # in logits, so that no rounding keeps out a cell whose score passes


class _Values:
    """One field of one grid."""

    def __init__(self, field: Field, cells: int, ports: Sequence[Port]) -> None:
        self.output, self.width = field.output, ports[field.output].shape[-1]
        self.where = slice(field.pixel, field.pixel + cells), slice(field.channel, field.channel + field.count)
        self.step, self.offset = (numbers[self.where[1]] for numbers in port_map(ports[field.output]))

    def integers(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        return outputs[self.output].reshape(-1, self.width)[self.where]

    def real(self, outputs: Sequence[np.ndarray], cells: np.ndarray) -> np.ndarray:
        return self.integers(outputs)[cells] * self.step + self.offset

    def least_integers(self, value: float) -> np.ndarray:
        """For each channel, an integer that every real value over `value` reaches."""
        return np.clip(np.ceil((value - self.offset) / self.step), -128, 127).astype(np.int8)


class _GridReader:
    def __init__(self, grid: Grid, ports: Sequence[Port], background: int) -> None:
        self.grid, self.background = grid, background
        self.box, self.scores = (_Values(field, grid.cells, ports) for field in (grid.box, grid.scores))
        self.objectness = _Values(grid.objectness, grid.cells, ports) if grid.objectness else None
        cells = np.arange(grid.cells)
        self.rows = grid.first_row + cells * grid.row_step
        constants = np.tile([*grid.stride, *grid.anchor], (grid.cells, 1))
        self.geometry = np.column_stack([cells % grid.columns, cells // grid.columns, constants]).astype(np.float32)
        self._highest = (_EVERY_INT8[:, None] * self.scores.step + self.scores.offset)[:, background:].max(1)
        self._threshold = (math.nan, np.zeros(0, np.int8))  # the last logit asked for, and its integers

    def passing(self, outputs: Sequence[np.ndarray], logit: float) -> np.ndarray:
        """Every cell that has a score over sigmoid(logit), and perhaps a few more."""
        if self.background:  # under a softmax, a class must lead the background by at least the logit
            integers = self.scores.integers(outputs)
            background = integers[:, 0] * self.scores.step[0] + self.scores.offset[0]
            return np.flatnonzero(self._highest[integers[:, 1:].max(1)] - background >= logit)
        gate, (known, least) = self.objectness or self.scores, self._threshold
        if known != logit:
            _, least = self._threshold = logit, gate.least_integers(logit)
        hits = np.flatnonzero(gate.integers(outputs) >= least)
        return np.unique(hits // len(least)) if len(least) > 1 else hits


class GridDecoder:
    """Gives what `head.candidates` gives for the model's own outputs, at a small part of the cost."""

    def __init__(self, head: Head, grids: Sequence[Grid], ports: Sequence[Port]) -> None:
        self.head = head
        self._readers = [_GridReader(grid, ports, head.background) for grid in grids]

    def candidates(self, outputs: Sequence[np.ndarray], conf: float) -> Candidates:
        logit = math.log(conf / max(1 - conf, 1e-6)) - _SLACK if conf > 0 else -math.inf
        passing = [(reader, reader.passing(outputs, logit)) for reader in self._readers]
        found = [(reader, cells) for reader, cells in passing if len(cells)] or passing[:1]
        order = np.argsort(np.concatenate([reader.rows[cells] for reader, cells in found]))
        geometry = np.concatenate([reader.geometry[cells] for reader, cells in found])
        raw = np.concatenate([reader.box.real(outputs, cells) for reader, cells in found])
        logits = np.concatenate([reader.scores.real(outputs, cells) for reader, cells in found])
        scores = softmax(logits) if self.head.background else sigmoid(logits)
        objectness = [reader.objectness.real(outputs, cells) for reader, cells in found if reader.objectness]
        if objectness:
            scores *= sigmoid(np.concatenate(objectness))
        boxes = self.head.decoded(raw, geometry[:, :2], geometry[:, 2:4], geometry[:, 4:])
        return Candidates(boxes[order], scores[order])
