"""A file that was once quantized has its head's constants a little off: the bins, the strides and the cells' places.

They are part of its function, so they are measured, and the fast route decodes with them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from vitis_offload.bundle.detection import Detection, Grid
from vitis_offload.dpu.program import Port
from vitis_offload.vision.detecting import Decoder

_ROUNDS = 3  # the bins and the strides each sharpen the other
_WIDTH = 2


def _rows_of(grid: Grid) -> np.ndarray:
    return grid.first_row + grid.row_step * np.arange(grid.cells).reshape(grid.rows, grid.columns)


def _with_stride(grid: Grid, stride: float) -> Grid:
    return replace(grid, stride=(stride, stride), anchor=(stride, stride))


def fitted(
    rough: Detection, size: tuple[int, ...], ports: Sequence[Port], own_rows: Callable[[list[np.ndarray]], np.ndarray]
) -> Detection:
    """`own_rows` is what the model's CPU part makes of int8 outputs. The caller checks the result."""
    generator = np.random.default_rng(4)
    noises = [[generator.integers(-64, 64, port.shape, np.int8) for port in ports] for _ in range(2)]
    first, second = (own_rows(outputs).astype(np.float64) for outputs in noises)
    moved, point = first - second, 4 + rough.classes if rough.extra == "keypoints" else None
    found = replace(rough, grids=[_with_stride(grid, grid.stride[0]) for grid in rough.grids], shifts=[])

    def ours(detection: Detection, noise: int) -> np.ndarray:
        return Decoder(detection, size, ports).rows(noises[noise], len(first)).astype(np.float64)

    def change(detection: Detection, column: int) -> np.ndarray:
        """From one noise to the other, in which a cell's place plays no part."""
        return ours(detection, 0)[:, column] - ours(detection, 1)[:, column]

    if not np.isfinite([moved[:, _WIDTH], change(found, _WIDTH)]).all():
        return rough
    for _ in range(_ROUNDS):
        if (bins := rough.grids[0].box.count // 4) > 1:
            shares = np.column_stack([change(replace(found, bins=list(one)), _WIDTH) for one in np.eye(bins)])
            distances = np.linalg.lstsq(shares, moved[:, _WIDTH], rcond=1e-5)[0]
            found.bins = (distances - distances[0]).round(5).tolist()  # only their differences show in a change
        got, wanted = change(found, point or _WIDTH), moved[:, point or _WIDTH]
        ratios = [np.sum(got[at] * wanted[at]) / np.sum(got[at] ** 2) for at in map(_rows_of, found.grids)]
        found.grids = [_with_stride(x, float(x.stride[0] * ratio)) for x, ratio in zip(found.grids, ratios)]
        if not np.isfinite(ratios).all():
            return rough
    left = first - ours(found, 0)
    for places in map(_rows_of, found.grids):
        for axis, rows in enumerate((places[0], places[:, 0])):
            points = left[rows, point + axis] if point else 0 * rows
            found.shifts += np.column_stack([left[rows, axis], left[rows, 2 + axis], points]).round(4).ravel().tolist()
    return found
