"""Reshapes, permutes, slices and gathers cost nothing until something uses their result.

Each is applied to an array of indices into the DPU's feature map. When an operator needs the value, the indices show
what the whole chain amounts to: often nothing at all, else a channel shuffle, a crop or a pixel shuffle.
"""

from __future__ import annotations

import math

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.ops import Concat, DepthToSpace, Gather, Remap, Reshape, Select
from vitis_offload.ops.base.patterns import Layout, Placed

_MOST_PIECES = 64
_WORTH_A_TRANSFER = 32  # channels, for a pixel that moves on its own


def held_in(dims: tuple[int, ...], order: tuple[int, ...]) -> np.ndarray:
    """The position of each element of a value that is held with its axes in this order."""
    positions = np.arange(math.prod(dims), dtype=np.int32).reshape([dims[axis] for axis in order])
    return positions.transpose(np.argsort(order))


def indices(held: Placed, dims: tuple[int, ...]) -> np.ndarray:
    """For each element of the value, its position in the layer's output."""
    if held.order is None:
        assert held.index is not None
        return held.index
    return held_in(dims, held.order)


def _in_order(index: np.ndarray, layer: Layer) -> bool:
    return index.size == math.prod(layer.shape) and np.array_equal(index.ravel(), np.arange(index.size, dtype=np.int32))


def moved(held: Placed, node: Node) -> Placed:
    """How the DPU holds the result of a node that only rearranges its argument."""
    assert node.move is not None
    return at(held.layer, np.asarray(node.move(indices(held, node.args[0].shape))))


def as_it_lies(layer: Layer, index: np.ndarray) -> Layout:
    """The axes in the order that they have in the layer. Several may share its channels, as heads do."""
    steps = [
        int(index[(0,) * axis + (1,) + (0,) * (index.ndim - axis - 1)] - index.flat[0]) if size > 1 else math.inf
        for axis, size in enumerate(index.shape)
    ]
    channels = math.prod(size for size, step in zip(index.shape, steps) if abs(step) < layer.shape[2])
    order = tuple(sorted(range(index.ndim), key=lambda axis: -steps[axis]))
    return Layout(order, (1, index.size // channels, channels))


def at(layer: Layer, index: np.ndarray) -> Placed:
    """These elements of the layer, by the order of their axes if they are all of it."""
    if index.size:
        order = as_it_lies(layer, index).order
        if _in_order(index.transpose(order), layer):
            return Placed(layer, order)
    return Placed(layer, None, index)


def same_order(first: tuple[int, ...], second: tuple[int, ...], dims: tuple[int, ...]) -> bool:
    return [axis for axis in first if dims[axis] > 1] == [axis for axis in second if dims[axis] > 1]


def _separable(layer: Layer, index: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """If rows, columns and channels are each picked on their own: the three tables."""
    _, width, channels = layer.shape
    rows, columns, picks = (
        index[:, 0, 0] // (width * channels),
        index[0, :, 0] // channels % width,
        index[0, 0] % channels,
    )
    same = np.array_equal(index, (rows[:, None, None] * width + columns[:, None]) * channels + picks)
    return (rows, columns, picks) if same else None


def _pixel_shuffle(layer: Layer, index: np.ndarray) -> Layer | None:
    (height, width, channels), (rows, columns, count) = layer.shape, index.shape
    if rows % height or columns % width:
        return None
    cells = (
        index.reshape(height, rows // height, width, columns // width, count).swapaxes(1, 2).reshape(height, width, -1)
    )
    if not np.array_equal(cells, np.arange(height * width).reshape(height, width, 1) * channels + cells[0, 0]):
        return None
    return DepthToSpace(inputs=[Select.of(layer, cells[0, 0])], shape=(rows, columns, count))


def _pixels_into_channels(layer: Layer, index: np.ndarray) -> Layer | None:
    """Each set of channels that comes from one pixel is sampled on its own, as in a pixel unshuffle."""
    pixels = index[0, 0] // layer.shape[2]
    sets = [np.flatnonzero(pixels == pixel) for pixel in np.unique(pixels)[: _MOST_PIECES + 1]]
    tables = [_separable(layer, index[..., channels]) for channels in sets]
    if len(sets) > _MOST_PIECES or not all(tables):
        return None
    parts = [Select.of(Remap.of(layer, rows, columns), picks) for rows, columns, picks in filter(None, tables)]
    return Select.of(Concat.of(parts), np.argsort(np.concatenate(sets)))


def _channels_into_rows(layer: Layer, index: np.ndarray) -> Layer | None:
    """Each run of rows takes other channels, as when those are cut into a batch."""
    starts = np.flatnonzero(np.diff(index[:, 0, 0] % layer.shape[2])) + 1
    if not 0 < len(starts) < _MOST_PIECES:
        return None
    tables = [_separable(layer, rows) for rows in np.split(index, starts)]
    parts = [Select.of(Remap.of(layer, rows, columns), picks) for rows, columns, picks in filter(None, tables)]
    return Concat.of(parts, 0) if all(tables) else None


def _whole_pixels(layer: Layer, index: np.ndarray) -> Layer | None:
    """As windows are cut: pixels move in runs, or are wide, and their channels stay together."""
    table, picks = index[..., 0] // layer.shape[2], index[0, 0] % layer.shape[2]
    in_runs = 2 * np.count_nonzero(np.diff(table.ravel()) != 1) < table.size
    together = (in_runs or len(picks) >= _WORTH_A_TRANSFER) and np.array_equal(
        index, table[..., None] * layer.shape[2] + picks
    )
    return Gather.of(Select.of(layer, picks), table) if together else None


def realized(held: Placed, dims: tuple[int, ...], layout: Layout) -> Layer | None:
    """Layers that give the value in this layout, if the DPU can make them."""
    if held.order is not None and same_order(held.order, layout.order, dims):
        return Reshape.of(held.layer, layout.shape)
    index = indices(held, dims).transpose(layout.order).reshape(layout.shape)
    if _in_order(index, held.layer):
        return Reshape.of(held.layer, layout.shape)
    tables = _separable(held.layer, index)
    if tables:
        return Select.of(Remap.of(held.layer, *tables[:2]), tables[2])
    return (
        _pixel_shuffle(held.layer, index)
        or _whole_pixels(held.layer, index)
        or (_channels_into_rows(held.layer, index) if index.shape[1] == held.layer.shape[1] > 1 else None)
        or (_pixels_into_channels(held.layer, index) if index[..., 0].size > 1 else None)
    )
