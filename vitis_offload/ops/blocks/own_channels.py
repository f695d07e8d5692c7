"""Some of a layer's channels, as a tensor of their own."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.moving.movement import Reshape, Select


def channels_of(layer: Layer, channels: np.ndarray) -> Layer:
    """Made by a convolution of their own where one makes them, so that they get their own fix point."""
    if len(channels) < layer.shape[2]:
        shape = (*layer.shape[:2], len(channels))
        if isinstance(layer, Reshape) and layer.moves_only_pixels:
            return replace(layer, inputs=[channels_of(layer.inputs[0], channels)], shape=shape)
        if type(layer) is Conv and (layer.is_affine or layer.groups == 1):
            part = replace(layer, shape=shape, weights=layer.weights[channels], bias=layer.bias[channels])
            if layer.groups == 1:
                return part
            return replace(part, inputs=[channels_of(layer.inputs[0], channels)], groups=len(channels))
    return Select.of(layer, channels)
