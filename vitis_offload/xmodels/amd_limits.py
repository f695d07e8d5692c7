"""Rewrites what AMD's compiler lacks, for `--compiler vai_c_xir`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv, DepthToSpace, Select


def check(layer: Layer, target: Target) -> None:
    layer.check_amd_limits(target)


def _as_conv(layer: Layer, weights: np.ndarray, **geometry: tuple[int, int]) -> Conv:
    bias = np.zeros(len(weights), np.float32)
    return Conv(inputs=layer.inputs, shape=layer.shape, origin=layer.origin, weights=weights, bias=bias, **geometry)  # type: ignore[arg-type]


def _ungrouped(_: Layer, conv: Conv) -> Layer:
    return conv if conv.is_depthwise else replace(conv, weights=conv.dense_weights(), groups=1)


def _shuffle_as_conv(_: Layer, layer: Select) -> Layer:
    if layer.is_slice:
        return layer
    return _as_conv(layer, np.eye(layer.inputs[0].shape[2], dtype=np.float32)[layer.channels][:, None, None])


def _cells_as_conv(_: Layer, layer: DepthToSpace) -> Layer:
    """AMD's own pixel shuffle has been reported wrong on boards."""
    (rows, columns), count = layer.cell, layer.inputs[0].shape[2]
    weights = np.eye(count, dtype=np.float32).reshape(rows, columns, -1, count).transpose(2, 0, 1, 3)[:, ::-1, ::-1]
    return _as_conv(layer, np.ascontiguousarray(weights), upsample=layer.cell, pad=(rows - 1, columns - 1))


def narrow(graph: LayerGraph) -> LayerGraph:
    """Grouped convolutions, channel shuffles and pixel shuffles become plain convolutions."""
    return graph.rebuilt(_ungrouped, Conv).rebuilt(_shuffle_as_conv, Select).rebuilt(_cells_as_conv, DepthToSpace)
