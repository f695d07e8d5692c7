"""Dense layers, as 1x1 convolutions."""

from __future__ import annotations

import math

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.conv import Conv, site_conv
from vitis_offload.ops.base.patterns import Context, Layout, Placed, constant, require
from vitis_offload.ops.base.xir_reading import KEEP, Site, reads
from vitis_offload.ops.moving.movement import Reshape


def dense(node: Node, context: Context) -> Placed:
    """A product with constant weights."""
    x, weights = node.args[0], constant(node.args[1], "weights")
    require(weights.ndim >= 2 and len(x.shape) >= weights.ndim, "its weights are not one matrix", "Use nn.Linear.")
    # PyTorch repeats a Linear's weights along the batch when its input is not contiguous.
    matrix = weights[(0,) * (weights.ndim - 2)]
    repeated = weights.ndim == 2 or not any(weights.strides[:-2]) or (weights == matrix).all()
    require(repeated and x.shape[:-1] == node.shape[:-1], "its weights differ along the batch", "Use nn.Linear.")
    terms = len(matrix)
    layout = Layout.channels_at(len(x.shape) - 1, x.shape)
    held = context.placed(x)
    if held and held.index is not None and math.prod(held.layer.shape) == math.prod(x.shape) == terms:
        order = np.argsort(held.index.ravel())
        if np.array_equal(held.index.ravel()[order], np.arange(terms)):
            context.note("flatten absorbed into a dense layer")
            return _as_conv(Reshape.of(held.layer, (1, 1, terms)), matrix.T[:, order], layout)
    return _as_conv(context.take(x, layout), matrix.T, layout)


def _as_conv(source: Layer, weights: np.ndarray, layout: Layout) -> Placed:
    shape = (*source.shape[:2], len(weights))
    layer = Conv(inputs=[source], shape=shape, weights=weights[:, None, None], bias=np.zeros(len(weights), np.float32))
    return Placed(layer, layout.order)


@reads("matmul")
def _read_dense(site: Site) -> Layer:
    weights, fix = site.required_parameter(site.op.args["input"][1])
    require(weights.ndim == 2 and not site.attrs.get("transpose_a"), "its weights are not one matrix", KEEP)
    return site_conv(site, site.source, (weights if site.attrs.get("transpose_b") else weights.T)[:, None, None], fix)
