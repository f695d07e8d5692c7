"""Makes the int8 graph of a model that came quantized as the DPU needs, keeping its integers and its fix points."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import singledispatch

import numpy as np
import torch

from vitis_offload.fixedpoint import dequantize, quantize_weights, widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Constant, Conv, Curve
from vitis_offload.ops.arithmetic.conv import MAX_SHIFT_BIAS, MAX_SHIFT_CUT
from vitis_offload.quantize.fitting.ramp_fitting import fit_ramps
from vitis_offload.quantize.fitting.rounding import rounded, with_parameters

_GATE_FIX = 7
_NEAR_ONE = 0.03  # AMD's constants for an average are this close to the true ones
_TYPICAL_ROWS, _TYPICAL_SPREAD = 256, 20  # in int8 steps


def exact_fixes(values: np.ndarray) -> list[int]:
    """The fix points at which int8 holds these values exactly. The first is the one that they were quantized with."""
    widest = widest_fix(float(np.abs(values).max())) if values.any() else 0
    fixes = range(widest + 1, widest - 8, -1)  # -128 fits at one more than its size suggests

    def holds(fix: int) -> bool:
        return np.allclose(dequantize(quantize_weights(values, fix), fix), values, 0, 2.0 ** -(fix + 12))

    return list(itertools.takewhile(holds, fixes[not holds(fixes[0]) :]))[::-1]


def convolutions(graph: LayerGraph) -> list[Conv]:
    return [conv for conv in graph.of(Conv) if conv.is_convolution]


def _gain(conv: Conv) -> float | None:
    plain = conv.is_affine and not (conv.activation or conv.bias.any() or np.ptp(conv.weights))
    return float(conv.weights.max()) if plain else None


def without_gains(graph: LayerGraph) -> LayerGraph:
    """AMD's quantizers follow an average or a hard sigmoid with a factor near 1, to stand for the DPU's constant."""
    users = graph.users()

    def joined(old: Conv, new: Conv) -> Layer:
        gain = _gain(new)
        if gain is None or abs(gain - 1) > _NEAR_ONE or len(users[old.inputs[0]]) > 1:
            return new
        before = new.inputs[0].with_gain(gain)
        return replace(before, name=new.name, given_fix=new.given_fix) if before else new

    return graph.rebuilt(joined, Conv)


def _bounded_fix(layer: Layer, fixes: Mapping[Layer, int]) -> int | None:
    """What its inputs' ranges imply."""
    if layer.is_gate:
        return _GATE_FIX
    if not layer.inputs or not all(source in fixes for source in layer.inputs):
        return None
    if layer.shares_fix:
        return min(fixes[source] for source in layer.inputs)
    ends = [torch.full((1, x.shape[2], *x.shape[:2]), 127 * 2.0 ** -fixes[x]) for x in layer.inputs]
    corners = (layer.forward(*(sign * x for x in ends)) for sign in (1, -1))
    return widest_fix(max(float(y.abs().max()) for y in corners))


def known_fixes(graph: LayerGraph) -> dict[Layer, int]:
    """Those that the model gives, and those that follow from them. The other layers need calibration data."""
    fixes = {layer: layer.given_fix for layer in graph.layers if layer.given_fix is not None}
    users = graph.users()
    for layer in reversed(graph.layers):
        user, *others = users[layer] or [None]
        if user and not others and user.shares_fix and user in fixes:
            fixes.setdefault(layer, fixes[user])
    for constant in graph.of(Constant):
        fixes.setdefault(constant, [*exact_fixes(constant.data), widest_fix(float(np.abs(constant.data).max()))][0])
    # The inputs' ranges imply one that is far too wide for a sum of many terms of both signs.
    mixing = {conv for conv in convolutions(graph) if conv.weights.min() < 0}
    for layer in graph.layers:
        if layer not in fixes and layer not in mixing and (fix := _bounded_fix(layer, fixes)) is not None:
            fixes[layer] = fix
    return fixes


def _typical_rows(source: Layer) -> np.ndarray:
    """Mostly small values, as activations are. They stand for data, so that the ramps do not depend on any."""
    shares = np.linspace(-1, 1, _TYPICAL_ROWS + 2)[1:-1]
    steps = _TYPICAL_SPREAD * np.sign(shares) * np.log1p(-np.abs(shares))
    return np.repeat(steps[:, None] * 2.0**-source.fix, source.shape[2], 1).astype(np.float32)


def with_given_fixes(graph: LayerGraph, measured: Mapping[str, int]) -> LayerGraph:
    """A copy of the float graph, with legal fix points. `measured` has them by name, for layers that have no other."""
    graph, before = graph.rebuilt(), None
    known = known_fixes(graph)
    for layer in graph.layers:
        layer.fix = max(known[layer] if layer in known else measured[layer.name], layer.lowest_fix)
    while before != (before := [layer.fix for layer in graph.layers]):
        for layer in graph.layers:
            layer.settle_fix()
    for layer in graph.of(Curve):
        layer.ramps = next(fit_ramps(layer, _typical_rows(layer.inputs[0]))).ramps
    return graph


@singledispatch
def _kept(layer: Layer) -> Layer:
    return rounded(layer)


@_kept.register
def _(layer: Conv) -> Layer:
    source, finest_bias = layer.inputs[0].fix, layer.finest_parameter_fixes[1]
    most = min(layer.fix + MAX_SHIFT_CUT, finest_bias + MAX_SHIFT_BIAS)  # the product's fix point
    fix = next((fix for fix in exact_fixes(layer.weights) if layer.fix <= source + fix <= most), None)
    if fix is None:
        return rounded(layer)
    conv = with_parameters(layer, quantize_weights(layer.weights, fix), fix, layer.bias)
    # An instruction's shift_bias can go down to -1.
    own = next((x for x in exact_fixes(layer.bias) if -1 <= source + fix - x <= MAX_SHIFT_BIAS), conv.bias_fix)
    return replace(conv, bias=quantize_weights(layer.bias, own), bias_fix=own)


def with_given_integers(fixed: LayerGraph) -> LayerGraph:
    """Parameters that int8 cannot hold exactly, at a legal shift, are rounded to the nearest."""
    return fixed.rebuilt(lambda _, new: _kept(new))
