"""Pixels in another order, as when a map is cut into windows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Builder, Layer
from vitis_offload.graph.views import View, fresh
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import USE_NATIVE, Unsupported
from vitis_offload.ops.moving.movement import Movement, Reshape

_MOST_RUNS = 16384  # each is a LOAD and a SAVE


def _runs(table: np.ndarray) -> np.ndarray:
    """Where each run of neighbouring pixels starts in the table."""
    return np.flatnonzero(np.diff(table, prepend=table[0]) != 1)


@dataclass(eq=False, repr=False, kw_only=True)
class Gather(Movement):
    """Output pixel i is input pixel `table[i]`, both counted row by row."""

    table: np.ndarray

    @staticmethod
    def of(source: Layer, table: np.ndarray) -> Layer | None:
        """`table` has the output's rows and columns. None if it is too scattered."""
        shape, flat = (table.shape[0], table.shape[1], source.shape[2]), table.ravel().astype(np.int64)
        if np.array_equal(flat, np.arange(source.shape[0] * source.shape[1])):
            return Reshape.of(source, shape)
        return Gather(inputs=[source], shape=shape, table=flat) if len(_runs(flat)) <= _MOST_RUNS else None

    @property
    def kind(self) -> str:
        return "resample"

    @property
    def moves_only_pixels(self) -> bool:
        return True

    def move(self, *x: Any) -> Any:
        lead = x[0].shape[:-3]
        return x[0].reshape(*lead, -1, self.shape[2])[..., self.table, :].reshape(*lead, *self.shape)

    def to_relax(self, *x: Any) -> Any:
        rows = relax.op.take(relax.op.reshape(x[0], (-1, self.shape[2])), relax.const(self.table), axis=0)
        return relax.op.reshape(rows, (1, *self.shape))

    def check_amd_limits(self, target: Target) -> None:
        raise Unsupported("AMD's compiler does not reorder pixels", USE_NATIVE)

    def lower(self, builder: Builder) -> None:
        source, home = builder.home(self.inputs[0]), builder.home(self)
        if not source.in_raster_order:
            builder.copy(source, source := fresh(source.shape))
        output, starts = home if home.in_raster_order else fresh(self.shape), _runs(self.table)
        lengths = np.diff(starts, append=len(self.table))

        def runs(view: View, firsts: np.ndarray, length: int) -> View:
            return View(view.storage, tuple((firsts + view.rows[0]).tolist()), length, 1, view.pitch, view.channels)

        for length in np.unique(lengths).tolist():
            own = starts[lengths == length]
            builder.copy(runs(source, self.table[own], length), runs(output, own, length), self._shift)
        builder.copy(output, home)
