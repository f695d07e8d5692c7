"""Rounds weights, biases and constants to the nearest int8, at fix points that an instruction can hold."""

from __future__ import annotations

from dataclasses import replace
from functools import singledispatch

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.fixedpoint import quantize_weights, widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Composite, Constant, Conv, Curve
from vitis_offload.ops.arithmetic.conv import MAX_SHIFT_BIAS, MAX_SHIFT_CUT


def parameter_fix(values: np.ndarray) -> int:
    """Clipping a few large weights is worth it only when it clearly pays."""
    widest = widest_fix(float(np.abs(values).max()))
    step = 2.0 ** -(widest + 1)
    clipped = np.abs(values[np.abs(values) > 127 * step], dtype=np.float64) - 127 * step
    return widest + int(np.square(clipped).sum() < 0.25 * values.size * step**2 / 12 and len(clipped) > 0)


def with_parameters(conv: Conv, weights: np.ndarray, weight_fix: int, bias: np.ndarray) -> Conv:
    """`weights` are int8 already; `bias` is float."""
    product = conv.inputs[0].fix + weight_fix
    bias_fix = max(product - MAX_SHIFT_BIAS, min(product, widest_fix(float(np.abs(bias).max()))))
    return replace(
        conv, weights=weights, weight_fix=weight_fix, bias=quantize_weights(bias, bias_fix), bias_fix=bias_fix
    )


def _rounded_conv(conv: Conv) -> Conv:
    least = conv.fix - conv.inputs[0].fix  # for shift_cut 0
    fix = max(
        least,
        min(
            parameter_fix(conv.weights),
            least + MAX_SHIFT_CUT,
            conv.finest_parameter_fixes[1] + MAX_SHIFT_BIAS - conv.inputs[0].fix,
        ),
    )
    return with_parameters(conv, quantize_weights(conv.weights, fix), fix, conv.bias)


@singledispatch
def rounded(layer: Layer) -> Layer:
    """The layer's own and its inputs' fix points must be set."""
    return layer


rounded.register(Curve, Curve.as_ramps)
rounded.register(Composite, Composite.in_int8)


@rounded.register
def _(layer: Constant) -> Layer:
    return replace(layer, data=quantize_weights(layer.data, layer.fix))


@rounded.register
def _(layer: Conv) -> Layer:
    if layer.has_relu6 and layer.scale is not None:
        layer = replace(layer, activation=Activation.RELU)  # its scales make saturation the upper clamp
    finest = layer.finest_fix
    if layer.fix > finest:
        # ReLU6 holds the fix point at 4, which is too fine for sums this large: clamp in a step of its own.
        sums = _rounded_conv(replace(layer, name=f"{layer.name}_sums", fix=finest, activation=Activation.RELU))
        layer = replace(
            Conv.affine(sums, activation=layer.activation), name=layer.name, origin=layer.origin, fix=layer.fix
        )
    return _rounded_conv(layer)


def round_graph(fixed: LayerGraph) -> LayerGraph:
    return fixed.rebuilt(lambda _, new: rounded(new))


def shape_only(graph: LayerGraph) -> LayerGraph:
    """An int8 graph of zeros, with legal shifts. It is enough for planning, and takes no time or memory."""

    def blank(_: Conv, conv: Conv) -> Layer:
        weights, bias = (np.broadcast_to(np.int8(0), value.shape) for value in (conv.weights, conv.bias))
        return replace(conv, weights=weights, bias=bias, weight_fix=7, bias_fix=7)

    graph = graph.rebuilt(lambda _, new: replace(new, fix=0 if new.gives_index else 7)).rebuilt(blank, Conv)
    graph = graph.rebuilt(lambda _, new: replace(new, data=np.zeros(new.shape, np.int8)), Constant)
    return graph.rebuilt(lambda _, new: new.as_ramps(), Curve).rebuilt(lambda _, new: new.in_int8(), Composite)
