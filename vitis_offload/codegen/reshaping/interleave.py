"""Transposed convolutions, upsampling and pixel shuffles make every n-th column with a kernel of its own.

With few channels, each then saves short runs of bytes, which waste the memory channel, and leaves lanes idle. One
kernel whose pixel is n of the output's makes them all, and saves whole rows.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from vitis_offload.codegen.parameters import block_reaches
from vitis_offload.codegen.reshaping.thin import folded_view
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Copy, Filters, Kernel, Window
from vitis_offload.graph.views import View

_SHARED_LINES = 4  # a source this thin is fetched whole, so that all the kernels that pick from it share the fetch
_COPY_SHIFT = 6  # a copy multiplies by 2**this and divides again, to keep shift_cut within what AMD's programs use


def _are_column_phases(kernels: list[Kernel]) -> bool:
    first = kernels[0].output
    return len(first.channels) == first.pitch and all(
        type(kernel) is type(kernels[0])
        and kernel.inputs[0].same_pixels(kernels[0].inputs[0])
        and (kernel.output.storage, kernel.output.step) == (first.storage, len(kernels))
        and list(kernel.output.rows) == [row + phase for row in first.rows]
        for phase, kernel in enumerate(kernels)
    )


def _span(views: list[View]) -> range:
    return range(min(view.channels.start for view in views), max(view.channels.stop for view in views))


def _gather(phases: list[Kernel], layer: list[Kernel], output: View, target: Target) -> Kernel:
    """One kernel for some copies, each of some channels of the same pixels."""
    views = [kernel.inputs[0] for kernel in phases]
    shared = _span([view for kernel in layer for view in kernel.inputs if view.same_pixels(views[0])])
    span = shared if target.lines(len(shared)) <= _SHARED_LINES else _span(views)
    starts = np.concatenate([view.channels for view in views]) - span.start
    source = replace(views[0], channels=span).pick(columns=range(output.width))
    if np.array_equal(starts, np.arange(len(span))):
        return Copy(inputs=[source], output=output, layer=phases[0].layer)
    weights = np.full((len(starts), 1, 1, 1), 1 << _COPY_SHIFT, np.int8)
    filters = Filters(weights, np.zeros(len(starts), np.int8), starts, _COPY_SHIFT, 0)
    return Window(inputs=[source], output=output, layer=phases[0].layer, filters=filters)


def _joined(phases: list[Window], output: View) -> Window | None:
    """One convolution over all the columns that any phase reads, with zeros for those that it does not."""
    first, parts = phases[0], [phase.filters for phase in phases if phase.filters]
    alike = len({(phase.inputs[0], phase.size[0], phase.pad[0]) for phase in phases}) == 1
    if len(parts) < len(phases) or not alike or first.dilation[1] != 1:
        return None
    pad = max(phase.pad[1] for phase in phases)
    width = max(pad - phase.pad[1] + phase.size[1] for phase in phases)
    weights = []
    for phase, part in zip(phases, parts):
        before = pad - phase.pad[1]
        weights.append(np.pad(part.weights, ((0, 0), (0, 0), (before, width - before - phase.size[1]), (0, 0))))
    bias, starts = np.concatenate([part.bias for part in parts]), np.concatenate([part.starts for part in parts])
    filters = replace(parts[0], source=np.concatenate(weights), bias=bias, starts=starts)
    return replace(first, output=output, filters=filters, size=(first.size[0], width), pad=(first.pad[0], pad))


def _cycles(kernels: list[Kernel], target: Target) -> float:
    """For one pixel of each, summed over the rulers. Infinite if one would not fit the conv engine."""
    conv = 0.0
    for kernel in kernels:
        if isinstance(kernel, Window) and kernel.filters:
            taps, reaches = kernel.size[0] * kernel.size[1], block_reaches(kernel.filters, target.channels)[1]
            if max(kernel.size) > target.max_conv_kernel or taps * max(reaches) > target.bank_depth // 2:
                return np.inf
            conv += taps * sum(reaches) / target.rows
    total, channels = 0.0, kernels[0].output.shape[2]
    for ruler in target.rulers:
        run = channels if len(kernels) == 1 else max(channels, ruler.shortest_run)
        save = len(kernels) * max(target.lines(channels), run / ruler.bytes_per_cycle)
        total += max(conv, save) + 0.1 * min(conv, save)
    return total


def _last_column(kernel: Kernel) -> Kernel:
    last = kernel.output.width - 1
    output = kernel.output.pick(columns=range(last, last + 1))
    if isinstance(kernel, Window):
        return replace(kernel, output=output, pad=(kernel.pad[0], kernel.pad[1] - last * kernel.stride[1]))
    return replace(kernel, inputs=[kernel.inputs[0].pick(columns=range(last, last + 1))], output=output)


def _merged(phases: list[Kernel], layer: list[Kernel], target: Target) -> list[Kernel] | None:
    width = min(phase.output.width for phase in phases)
    output = folded_view(phases[0].output, len(phases), width)
    windows = [phase for phase in phases if isinstance(phase, Window)]
    copies = all(isinstance(phase, Copy) and not phase.reduce for phase in phases)
    one = _gather(phases, layer, output, target) if copies else _joined(windows, output) if windows else None
    if one is None or max(phase.output.width for phase in phases) > width + 1:
        return None
    if not _cycles([one], target) < 0.9 * _cycles(phases, target):
        return None
    return [one, *(_last_column(phase) for phase in phases if phase.output.width > width)]


def interleaved(kernels: list[Kernel], target: Target) -> list[Kernel]:
    result: list[Kernel] = []
    for _, group in itertools.groupby(kernels, key=lambda kernel: kernel.layer):
        layer, position = list(group), 0
        leftovers: list[Kernel] = []
        while position < len(layer):
            phases = layer[position : position + layer[position].output.step]
            merged = len(phases) > 1 and _are_column_phases(phases) and _merged(phases, layer, target)
            result.append(merged[0] if merged else layer[position])
            leftovers += merged[1:] if merged else []
            position += len(phases) if merged else 1
        result += leftovers
    return result
