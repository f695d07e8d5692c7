"""Resizes, described by what each output row and column takes from the input.

Frameworks differ in how they place and round the samples. So the importers have the original operator resize an
identity matrix, one axis at a time, which shows the weights that it really uses.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from tvm import relax, te

from vitis_offload.frontend.lowering.expressions import constant, dims, dtype, emit, like, reshaped, taken
from vitis_offload.graph.resampling import MODES, source_positions
from vitis_offload.graph.source import Node

Coordinates = tuple[np.ndarray, np.ndarray]  # where each output row and column lies in the input
_SAME_POSITION = 5e-4  # the originals compute positions in float32


def _positions(weights: np.ndarray) -> np.ndarray | None:
    """If each output is one input, or lies on the line between two neighbours: where."""
    places = np.arange(weights.shape[1])
    at = weights.astype(np.float64) @ places / np.maximum(weights.sum(1, dtype=np.float64), 1e-9)
    return at.round(9) if np.allclose(weights, np.maximum(0, 1 - np.abs(at[:, None] - places)), 0, 1e-5) else None


def _resampled(x: Any, axis: int, weights: np.ndarray) -> Any:
    """Any filter: cubic, or widened against aliasing."""
    taps = np.argsort(weights == 0, axis=1, kind="stable")[:, : max(1, np.count_nonzero(weights, 1).max())]
    shares = np.take_along_axis(weights, taps, 1)
    if taps.shape[1] == 1 and (shares == 1).all():
        return taken(x, taps[:, 0], axis)

    def resample(x: Any, taps: Any, shares: Any) -> Any:
        k = te.reduce_axis((0, taps.shape[1]), "k")
        return te.compute(
            [*list(x.shape)[:axis], len(weights), *list(x.shape)[axis + 1 :]],
            lambda *at: te.sum(x[(*at[:axis], taps[at[axis], k], *at[axis + 1 :])] * shares[at[axis], k], k),
        )

    return relax.BlockBuilder.current().emit_te(resample, x, constant(taps, "int32"), like(shares, x))


def resized(x: Any, weights: Mapping[int, np.ndarray], coordinates: dict[str, Coordinates]) -> Any:
    """`weights` has an [output, input] matrix for some axes. A plain resize of a map is added to `coordinates`."""
    weights = {axis: w for axis, w in weights.items() if not np.array_equal(w, np.eye(w.shape[1]))}
    shape = dims(x)
    if weights and len(shape) == 3 and set(weights) == {2}:  # a signal is a map of one row
        row = resized(reshaped(x, [*shape[:2], 1, shape[2]]), {3: weights[2]}, coordinates)
        return reshaped(row, [*shape[:2], len(weights[2])])
    if weights and len(shape) == 4 and set(weights) <= {2, 3} and dtype(x) == "float32":
        rows, columns = (_positions(weights[axis]) if axis in weights else np.arange(shape[axis]) for axis in (2, 3))
        if rows is not None and columns is not None:
            var = emit(relax.op.image.resize2d(x, (len(rows), len(columns))))
            coordinates[var.name] = rows, columns
            return var
    for axis in sorted(weights, reverse=True):
        x = _resampled(x, axis, weights[axis])
    return x


def _gathered(x: Any, positions: np.ndarray, axis: int) -> Any:
    below = relax.op.take(x, relax.const(np.floor(positions).astype(np.int64)), axis)
    share = (positions % 1).astype(np.float32).reshape((-1, 1) if axis == 2 else -1)
    if not share.any():
        return below
    above = relax.op.take(x, relax.const(np.ceil(positions).astype(np.int64)), axis)
    return relax.op.add(relax.op.multiply(below, relax.const(1 - share)), relax.op.multiply(above, relax.const(share)))


def as_resize(node: Node, known: Coordinates) -> Node:
    """The resize2d that `resized` left, as the node that patterns know. Where Relax has its convention, it is used."""
    (rows, columns), before, after = known, node.args[0].shape[2:], node.shape[2:]
    node.op, node.attrs = "resize", {"rows": rows, "columns": columns}
    node.build = lambda x: _gathered(_gathered(x, columns, 3), rows, 2)
    conventions = [
        ("nearest_neighbor", "asymmetric", "floor"),
        *itertools.product(["nearest_neighbor"], MODES, ["round_prefer_ceil", "round_prefer_floor"]),
        *itertools.product(["linear"], MODES, ["round"]),
    ]
    for method, mode, rounding in conventions:
        exact = [source_positions(size, count, method, mode, rounding) for size, count in zip(before, after)]
        if all(np.allclose(a, b, 0, _SAME_POSITION) for a, b in zip(exact, known)):
            options = {"method": method, "coordinate_transformation_mode": mode, "rounding_method": rounding}
            node.attrs = {"rows": exact[0], "columns": exact[1]}
            node.build = lambda x, options=options: relax.op.image.resize2d(x, after, **options)
            break
    return node
