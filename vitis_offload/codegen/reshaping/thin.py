"""Maps with few channels leave most of a line empty. These forms take several neighbouring pixels as one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vitis_offload.codegen.reshaping import forms
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Copy, Filters, Kernel, Window
from vitis_offload.graph.views import View


def folded_view(view: View, factor: int, width: int) -> View:
    """From the start of each of the view's rows, `width` runs of `factor` whole pixels."""
    size = factor * view.pitch
    starts = [row * view.pitch + view.channels.start for row in view.rows]
    pitch = 1 if any(start % size for start in starts) else size
    rows = [start // pitch for start in starts]
    evenly = range(rows[0], rows[-1] + 1, max(1, rows[1] - rows[0]) if len(rows) > 1 else width)
    return View(view.storage, evenly if list(evenly) == rows else tuple(rows), width, size // pitch, pitch, range(size))


def _fold(view: View, factor: int) -> View | None:
    contiguous = view.step == 1 and len(view.channels) == view.pitch
    return folded_view(view, factor, view.width // factor) if contiguous and view.width % factor == 0 else None


def _folded_conv(kernel: Window, filters: Filters, factor: int, source: View, output: View) -> Window:
    """`source` is the input either as it was, or folded like the output."""
    count, height, taps, reach = filters.shape
    channels, (stride, pad) = kernel.inputs[0].shape[2], (kernel.stride[1], kernel.pad[1])
    group = source.shape[2] // channels
    bias = np.tile(filters.bias, factor)
    if group == factor and filters.is_depthwise and forms.is_channelwise(kernel) and forms.is_pointwise(kernel):
        tiled = replace(filters, source=np.tile(filters.weights, (factor, 1, 1, 1)), starts=np.arange(len(bias)))
        return replace(kernel, inputs=[source], output=output, filters=replace(tiled, bias=bias))
    dense = np.zeros((count, height, taps, channels), np.int8)
    for index, start in enumerate(filters.starts):
        dense[index, :, :, start : start + reach] = filters.weights[index]
    spare = -pad % group  # columns before the first tap, so that the window starts on a folded pixel
    width = -(-(spare + (factor - 1) * stride + taps) // group)
    weights = np.zeros((factor, count, height, width * group, channels), np.int8)
    for column in range(factor):
        weights[column, :, :, spare + column * stride :][:, :, :taps] = dense
    joined = weights.reshape(len(bias), height, width, group * channels)
    return replace(
        kernel,
        inputs=[source],
        output=output,
        filters=replace(filters, source=joined, bias=bias, starts=np.zeros(len(bias), int)),
        size=(height, width),
        stride=(kernel.stride[0], factor * stride // group),
        pad=(kernel.pad[0], (pad + spare) // group),
    )


def _folded(kernel: Kernel, factor: int, before: list[Kernel], folded: list[Kernel], target: Target) -> Kernel | None:
    """`before` are the kernels of its task that stay as they are, and `folded` those since."""
    output, inputs = _fold(kernel.output, factor), [_fold(view, factor) for view in kernel.inputs]
    if output is None:
        return None
    if not isinstance(kernel, Window) or not kernel.filters:
        alike = forms.is_pointwise(kernel) and not (isinstance(kernel, Copy) and kernel.reduce)
        return replace(kernel, inputs=list(filter(None, inputs)), output=output) if alike and all(inputs) else None
    (source,), (wide,) = kernel.inputs, inputs
    if wide and any(source.may_overlap(other.output) for other in folded):
        return _folded_conv(kernel, kernel.filters, factor, wide, output)
    plain = _folded_conv(kernel, kernel.filters, factor, source, output)
    if any(source.may_overlap(other.output) for other in before):
        return plain
    if wide and forms.is_channelwise(kernel) and forms.is_pointwise(kernel):
        return _folded_conv(kernel, kernel.filters, factor, wide, output)
    thin = wide and 2 * source.shape[2] <= target.channels
    return forms.augmented(plain, target) or (
        _folded_conv(kernel, kernel.filters, factor, wide, output) if wide and thin else plain
    )


def _fits(kernel: Kernel, target: Target) -> bool:
    filters = forms.filters_of(kernel)
    lines = filters.weights[0, :, :, 0].size * target.lines(filters.shape[3]) if filters else 0
    return lines <= target.bank_depth // 2


def _factor(view: View, channels: int, target: Target) -> int:
    """The most pixels of so many channels that fit a line, and that the view's rows divide into."""
    most = min(target.channels // channels, target.max_conv_stride)
    return max(factor for factor in range(1, max(1, most) + 1) if view.width % factor == 0)


def _choices(kernels: list[Kernel], target: Target) -> set[tuple[int, int]]:
    """(the first kernel to fold, by how much)"""
    last, choices = kernels[-1].output, set()
    factors = [_factor(kernel.output, kernel.output.shape[2], target) for kernel in kernels]
    start = max((position + 1 for position, factor in enumerate(factors) if factor == 1), default=0)
    if start < len(kernels):
        choices |= {(start, min(factors[start:])), (start, factors[-1]), (len(kernels) - 1, factors[-1])}
    # A first layer is bound by loading its thin input, of which a wider window loads less.
    if all(forms.is_channelwise(kernel) and forms.is_pointwise(kernel) for kernel in kernels[1:]):
        most = _factor(last, kernels[0].inputs[0].shape[2], target)
        choices |= {(0, factor) for factor in (2, 4, most) if 1 < factor <= most}
    return choices


def folded_forms(kernels: list[Kernel], target: Target) -> Iterator[list[Kernel]]:
    """The same kernels, with the outputs of the last ones folded."""
    for start, factor in sorted(_choices(kernels, target)):
        before, folded = kernels[:start], list[Kernel]()
        for kernel in kernels[start:]:
            new = _folded(kernel, factor, before, folded, target)
            if new is None or not _fits(new, target):
                break
            folded.append(new)
        else:
            yield [forms.augmented(before[0], target) or before[0], *before[1:], *folded] if before else folded
