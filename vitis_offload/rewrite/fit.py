"""Makes convolutions fit a target's banks: exactly by reshaping where that works, otherwise by splitting."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Add, Concat, Conv, Remap, Reshape, Select
from vitis_offload.ops.arithmetic.conv import KERNEL, STRIDE
from vitis_offload.ops.base.patterns import Unsupported


def _most_channels(conv: Conv, target: Target, for_amd_compiler: bool) -> int:
    most = min(target.max_channels, target.bank_depth // math.prod(conv.loaded_size) * target.channels)
    return min(most, max(1, target.max_channels // max(conv.dilation))) if for_amd_compiler else most


def _reach(conv: Conv, target: Target) -> int:
    """The most input channels that one CONV reads. Its filters may lie in several groups, which start mid-line."""
    if conv.groups == 1:
        return conv.weights.shape[3]
    groups = -(-(target.channels - 1) // (conv.shape[2] // conv.groups)) + 1
    return min(conv.groups, groups) * conv.weights.shape[3] + target.channels


def _folded(conv: Conv, target: Target) -> Conv | None:
    """A 1x1 convolution on too many channels is a wider kernel on the same bytes, cut into more pixels."""
    if not conv.is_pointwise or conv.groups > 1:
        return None
    height, width, channels = conv.inputs[0].shape
    most = KERNEL.bound(target) if height == width == 1 else STRIDE.bound(target)
    for rows, columns in sorted(
        itertools.product(range(1, most + 1 if height == width == 1 else 2), range(1, most + 1)), key=math.prod
    ):
        narrow = channels // (rows * columns)
        fits = narrow <= target.max_channels and rows * columns * target.lines(narrow) <= target.bank_depth
        if fits and narrow * rows * columns == channels:
            source = Reshape(inputs=conv.inputs, shape=(height * rows, width * columns, narrow), origin=conv.origin)
            source.name, source.fix = f"{conv.name}_input", conv.inputs[0].fix
            weights = conv.weights.reshape(-1, rows, columns, narrow)
            return replace(conv, inputs=[source], weights=weights, stride=(1, columns if width > 1 else 1))
    return None


def _slice(conv: Conv, channels: np.ndarray) -> Layer:
    layer = Select.of(conv.inputs[0], channels)
    layer.origin = layer.origin or conv.origin
    return layer


def _split_groups(conv: Conv) -> list[Conv]:
    width, shape = conv.weights.shape[3], (*conv.shape[:2], conv.shape[2] // conv.groups)
    parts = zip(np.split(conv.weights, conv.groups), np.split(conv.bias, conv.groups))
    return [
        replace(
            conv,
            inputs=[_slice(conv, np.arange(width) + group * width)],
            shape=shape,
            weights=weights,
            bias=bias,
            groups=1,
        )
        for group, (weights, bias) in enumerate(parts)
    ]


def _summed(parts: list[Layer], conv: Conv) -> Layer:
    """The DPU keeps no partial sums, so each part is rounded to int8 before they are added."""
    while len(parts) > 1:  # as a tree, which rounds the running sum fewer times
        parts = [*parts[2:], Add(inputs=parts[:2], shape=conv.shape, origin=conv.origin)]
    if conv.activation in (Activation.NONE, Activation.RELU):
        return replace(parts[0], relu=conv.activation == Activation.RELU)  # type: ignore[call-arg]
    return replace(Conv.affine(parts[0], activation=conv.activation), origin=conv.origin)


def _taps(conv: Conv, rows: range, columns: range) -> tuple[Conv, list[np.ndarray]]:
    """The convolution with only these taps, and the rows and columns of its output that are wanted.

    Later taps start further in, which is a negative padding: crop the input, or the output if it is transposed.
    """
    pad = [amount - taps.start * step for amount, taps, step in zip(conv.pad, (rows, columns), conv.dilation)]
    top, left = (max(0, -amount) for amount in pad)
    part = replace(
        conv,
        weights=conv.weights[:, rows.start : rows.stop, columns.start : columns.stop].copy(),
        bias=conv.bias * (rows.start == columns.start == 0),
        pad=(pad[0] + top, pad[1] + left),
        activation=Activation.NONE,
    )
    height, width, channels = conv.shape
    if conv.is_transposed:
        return replace(part, shape=(height + top, width + left, channels)), [
            top + np.arange(height),
            left + np.arange(width),
        ]
    cropped = Remap.padding(conv.inputs[0], (-top, 0), (-left, 0))
    cropped.origin = cropped.origin or conv.origin
    return replace(part, inputs=[cropped]), [np.arange(height), np.arange(width)]


def _even_runs(size: int, most: int) -> list[range]:
    length = -(-size // -(-size // most))
    return [range(size)[start : start + length] for start in range(0, size, length)]


def _split_channels(conv: Conv, most: int, target: Target) -> Layer:
    channels = conv.weights.shape[3]
    size = -(-channels // -(-channels // most))
    size = min(most, target.lines(size) * target.channels)
    parts: list[Layer] = []
    for start in range(0, channels, size):
        source, weights = (
            _slice(conv, np.arange(start, min(channels, start + size))),
            conv.weights[..., start : start + size],
        )
        parts.append(
            replace(
                conv, inputs=[source], weights=weights.copy(), bias=conv.bias * (start == 0), activation=Activation.NONE
            )
        )
    return _summed(parts, conv)


def fit_conv(conv: Conv, target: Target, notes: Counter[str], for_amd_compiler: bool = False) -> Layer:
    runs = list(itertools.product(*map(_even_runs, conv.size, conv.longest_kernel(target))))
    if len(runs) > 1 and conv.weights.dtype != np.int8:
        notes["long kernel split into a sum"] += 1
        pieces = (_taps(conv, *taps) for taps in runs)
        return _summed([Remap.of(fit_conv(part, target, notes), *kept) for part, kept in pieces], conv)
    most = _most_channels(conv, target, for_amd_compiler)
    if conv.is_depthwise or _reach(conv, target) <= most:
        return conv
    folded = _folded(conv, target)
    if folded:
        notes["channels past the limit folded into the kernel"] += 1
        return folded
    if conv.weights.dtype == np.int8:
        raise Unsupported(
            f"a filter of {math.prod(conv.loaded_size)} taps on {conv.weights.shape[3]} channels is over the {most} "
            f"channels that {target.size} takes, and splitting it would change the result",
            "Build from the float model with `offload build`, which splits it before quantizing.",
        )
    notes["convolution split by channels"] += 1
    if conv.groups > 1:
        parts = [fit_conv(part, target, notes, for_amd_compiler) for part in _split_groups(conv)]
        return replace(Concat.of(parts), origin=conv.origin)
    return _split_channels(conv, most, target)


def fit_to_banks(graph: LayerGraph, target: Target, notes: Counter[str], for_amd_compiler: bool = False) -> LayerGraph:
    def fitted(old: Conv, new: Conv) -> Layer:
        whole = fit_conv(replace(new, given_fix=None), target, notes, for_amd_compiler)
        whole.given_fix = old.given_fix  # which is of the whole sum, and not of its parts
        return whole

    return graph.rebuilt(fitted, Conv)
