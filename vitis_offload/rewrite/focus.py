"""Focus, or a pixel unshuffle, in front of a convolution is the same as a larger, strided convolution."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from tvm import relax

from vitis_offload.graph.layer import ancestors
from vitis_offload.graph.source import Node, moved_values

_MOST_KERNEL, _MOST_STRIDE = 16, 8  # of every DPU


def _cell_positions(x: Node) -> tuple[Node, int, np.ndarray] | None:
    """If x holds each square cell of a map in its channels: the map, the cell's side, and for each channel of x its
    place in [channel, row in the cell, column in the cell].
    """
    steps = ancestors([x], moved_values)
    source, *others = (node for node in steps if not moved_values(node))
    side = math.isqrt(x.shape[1] // source.shape[1]) if len(source.shape) == 4 and source.shape[1] else 0
    _, channels, height, width = x.shape
    if others or side < 2 or source.shape != (1, channels / side**2, height * side, width * side):
        return None
    index = {source: np.arange(math.prod(source.shape), dtype=np.int32).reshape(source.shape)}
    for node in (node for node in steps if node is not source):
        parts = [index[arg] for arg in moved_values(node)]
        index[node] = node.move(parts[0]) if node.move else np.concatenate(parts, node.attrs["axis"])
    cells = index[source].reshape(-1, height, side, width, side).transpose(0, 2, 4, 1, 3).reshape(-1, height, width)
    order = np.argsort(cells[:, 0, 0])
    places = order[np.searchsorted(cells[order, 0, 0], index[x][0, :, 0, 0]).clip(max=channels - 1)]
    return (source, side, places) if np.array_equal(cells[places], index[x][0]) else None


def focus_into_convolution(node: Node) -> Node | None:
    if node.op != "nn.conv2d" or (weights := node.args[1].value) is None or node.attrs["data_layout"] != "NCHW":
        return None
    attrs = node.attrs
    found = _cell_positions(node.args[0]) if attrs["groups"] == 1 and max(attrs["dilation"]) == 1 else None
    if found is None:
        return None
    source, side, places = found
    filters, _, height, width = weights.shape
    strides, padding = (tuple(side * value for value in attrs[key]) for key in ("strides", "padding"))
    if side * max(height, width) > _MOST_KERNEL or max(strides) > _MOST_STRIDE:
        return None
    by_cell = np.zeros_like(weights)
    np.add.at(by_cell.swapaxes(0, 1), places, weights.swapaxes(0, 1))
    spread = by_cell.reshape(filters, -1, side, side, height, width).transpose(0, 1, 4, 2, 5, 3)
    return replace(
        node,
        args=[source, Node.constant(spread.reshape(filters, -1, height * side, width * side))],
        attrs=attrs | {"strides": strides, "padding": padding},
        build=lambda x, w: relax.op.nn.conv2d(x, w, strides, padding),
    )
