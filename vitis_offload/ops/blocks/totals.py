"""One number for each pixel that needs more than eight bits: a sum over channels, and a function of that sum.

A sum is held in several lanes, each a sixteenth of it rounded at another threshold, so that together they have eleven
bits. Ramps of it, at knots a fixed ratio apart, then give any falling convex function, such as 1 / x. All are
convolutions on a few bytes for each pixel, so they cost next to nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.fixedpoint import quantize_weights, widest_fix
from vitis_offload.graph.layer import Layer
from vitis_offload.ops.arithmetic.conv import MAX_SHIFT_BIAS, MAX_SHIFT_CUT, Conv
from vitis_offload.ops.arithmetic.elementwise import Add

LANES = 16
_KNOTS, _POINTS = 16, 192
_OVERSHOOT = 255  # steps that a function is followed to; saturation then makes the corner, which ramps would round off


def _cut(weights: np.ndarray) -> int:
    return min(max(widest_fix(1.01 * float(np.abs(weights).max())), 0), MAX_SHIFT_CUT)


def _bias_bits(bias: np.ndarray, cut: int) -> int:
    return min(max(widest_fix(float(np.abs(bias).max())), cut - MAX_SHIFT_BIAS), cut)


def step_conv(x: Layer, weights: np.ndarray, bias: np.ndarray, fix: int = 0, relu: bool = False) -> Conv:
    """An int8 convolution without padding. Its weights and bias are in steps of its output, for steps of its input."""
    cut, (count, rows, columns, width) = _cut(weights), weights.shape
    bits = _bias_bits(bias, cut)
    return Conv(
        inputs=[x],
        shape=(x.shape[0] - rows + 1, x.shape[1] - columns + 1, count),
        groups=x.shape[2] // width,
        weights=quantize_weights(weights, cut),
        weight_fix=cut + fix - x.fix,
        bias=quantize_weights(bias, bits),
        bias_fix=bits + fix,
        activation=Activation.RELU if relu else Activation.NONE,
        fix=fix,
    )


def thresholds(lanes: int) -> np.ndarray:
    """Evenly spread over a step, about 0."""
    return (np.arange(lanes) + 0.5) / lanes - 0.5


def shared_out(weights: np.ndarray, lanes: int) -> np.ndarray:
    """A share of each weight for each lane, on a new first axis. Each is whole in int8, and they sum more exactly."""
    step = 2.0 ** -_cut(weights / lanes)
    return np.rint(weights / lanes / step + thresholds(lanes).reshape(-1, *[1] * weights.ndim)) * step


class Total(NamedTuple):
    """For each group of channels, a number from 0 to 1: the sum of its lanes, over the most that they can hold."""

    layer: Layer
    lanes: int

    @staticmethod
    def of(x: Layer, weights: np.ndarray, lanes: int = LANES) -> Total:
        """`weights` is [group, row, column, channel in the group], for one step of `x`."""
        shares = shared_out(weights * 127 * lanes, lanes).swapaxes(0, 1).reshape(-1, *weights.shape[1:])
        return Total(step_conv(x, shares, np.tile(thresholds(lanes), len(weights))), lanes)

    def plus(self, other: Total) -> Total:
        return Total(Add(inputs=[self.layer, other.layer], shape=self.layer.shape), self.lanes)

    def function(self, steps: Callable[[np.ndarray], np.ndarray], low: float, fix: int, relative: bool = True) -> Layer:
        """`steps` takes a column of totals to a row of outputs for each. It is followed from `low` up to 1."""
        full, groups = 127 * self.lanes, self.layer.shape[2] // self.lanes
        low = max(low, 2 / full)
        slopes = shared_out(-127 * self.lanes / (full * np.geomspace(low, 1, _KNOTS + 1)[1:]), self.lanes).T
        weights = np.tile(slopes, (groups, 1))[:, None, None]
        ramps = step_conv(self.layer, weights, np.full(len(weights), 127.0), relu=True)
        at = np.geomspace(low, 1, _POINTS)[:, None]
        wanted = np.clip(steps(at), -_OVERSHOOT, _OVERSHOOT)
        basis = np.hstack([np.maximum(0, 127 + 127 * at * slopes.sum(1)), np.ones_like(at)])
        care = 1 / np.maximum(np.abs(wanted).mean(1, keepdims=True), 1) if relative else np.ones_like(at)
        heights, bias = _whole_fit(basis * care, wanted * care, np.sqrt(np.square(care).sum() / 12))
        return step_conv(ramps, heights.T[:, None, None], bias, fix)


def _whole_fit(basis: np.ndarray, wanted: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Least squares, with the bias and then the widest ramps rounded first, and the others making up for them.

    `noise` is that of rounding a ramp, which large heights of opposite signs would amplify.
    """
    basis = np.vstack([basis, noise * np.eye(_KNOTS, _KNOTS + 1)])
    wanted = np.vstack([wanted, np.zeros((_KNOTS, wanted.shape[1]))])
    values = np.linalg.lstsq(basis, wanted, rcond=None)[0]
    cut = _cut(values[:-1])
    for last in reversed(range(_KNOTS + 1)):
        bits = _bias_bits(values[last], cut) if last == _KNOTS else cut
        values[last] = np.clip(np.rint(values[last] * 2.0**bits), -126, 126) * 2.0**-bits
        values[:last] = np.linalg.lstsq(basis[:, :last], wanted - basis[:, last:] @ values[last:], rcond=None)[0]
    return values[:-1], values[-1]
