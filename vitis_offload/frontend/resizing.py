"""Nearest and bilinear resizes, described by where each output row and column lies in the input.

Frameworks differ in how they round those positions. Holding the positions themselves makes the differences vanish.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from tvm import relax

from vitis_offload.graph.resampling import MODES, source_positions
from vitis_offload.graph.source import Node

Coordinates = tuple[np.ndarray, np.ndarray]


def _gathered(x: Any, positions: np.ndarray, axis: int) -> Any:
    below = relax.op.take(x, relax.const(np.floor(positions).astype(np.int64)), axis)
    share = (positions % 1).astype(np.float32).reshape((-1, 1) if axis == 2 else -1)
    if not share.any():
        return below
    above = relax.op.take(x, relax.const(np.ceil(positions).astype(np.int64)), axis)
    return relax.op.add(relax.op.multiply(below, relax.const(1 - share)), relax.op.multiply(above, relax.const(share)))


def as_resize(node: Node, known: Coordinates | None) -> Node:
    """`known` overrides what the resize2d's attributes say."""
    attrs, before, after = node.attrs, node.args[0].shape[2:], node.shape[2:]
    if attrs["layout"] != "NCHW" or attrs["method"] == "cubic" or attrs["coordinate_transformation_mode"] not in MODES:
        return node

    def positions(method: str, mode: str, rounding: str) -> list[np.ndarray]:
        return [source_positions(size, count, method, mode, rounding) for size, count in zip(before, after)]

    stated = (attrs["method"], attrs["coordinate_transformation_mode"], attrs["rounding_method"])
    rows, columns = known or positions(*stated)
    node.op, node.attrs = "resize", {"rows": rows, "columns": columns}
    node.build = lambda x: _gathered(_gathered(x, columns, 3), rows, 2)
    for method, mode, rounding in (stated, ("nearest_neighbor", "asymmetric", "floor")):
        if all(np.allclose(a, b, 0, 1e-6) for a, b in zip(positions(method, mode, rounding), (rows, columns))):
            options = {"method": method, "coordinate_transformation_mode": mode, "rounding_method": rounding}
            node.build = lambda x, options=options: relax.op.image.resize2d(x, after, **options)
            break
    return node
