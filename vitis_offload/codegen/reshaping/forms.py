"""Other ways to write the same kernels that suit the engines better."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from vitis_offload.dpu.isa import field_limit
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Copy, Filters, Kernel, Window
from vitis_offload.graph.views import View

_FLAT_PIXEL_LINES = 4


def filters_of(kernel: Kernel) -> Filters | None:
    return kernel.filters if isinstance(kernel, Window) else None


def is_channelwise(kernel: Kernel) -> bool:
    filters = filters_of(kernel)
    if isinstance(kernel, Copy) and kernel.reduce:
        return False
    return kernel.inputs[0].shape[2] == kernel.output.shape[2] and (filters is None or filters.is_depthwise)


def is_pointwise(kernel: Kernel) -> bool:
    plain = not isinstance(kernel, Window) or (kernel.size, kernel.stride, kernel.pad) == ((1, 1), (1, 1), (0, 0))
    return plain and all(view.shape[:2] == kernel.output.shape[:2] for view in kernel.inputs)


def flattened(kernels: list[Kernel], target: Target) -> list[Kernel] | None:
    """Kernels that treat every pixel alike need not keep the image's shape: share the pixels out evenly among the rows.

    If they treat every channel alike too, the pixels are recut to fill whole lines.
    """
    views = [view for kernel in kernels for view in (*kernel.inputs, kernel.output)]
    if not all(map(is_pointwise, kernels)) or len({view.shape[:2] for view in views}) > 1:
        return None
    if not all(view.in_raster_order and view.margins == (0, 0) for view in views):
        return None
    pixels, channels = views[0].height * views[0].width, None
    uniform = all(is_channelwise(kernel) and not filters_of(kernel) for kernel in kernels)
    if uniform and all(view.is_dense and view.pitch == views[0].pitch and not view.rows[0] for view in views):
        total = pixels * views[0].pitch
        sizes = [size for size in range(1, _FLAT_PIXEL_LINES * target.channels + 1) if total % size == 0]
        best = max(sizes, key=lambda size: (size / target.lines(size), size))
        if best / target.lines(best) > views[0].pitch / target.lines(views[0].pitch):
            pixels, channels = total // best, best
    if pixels < target.rows or (channels is None and views[0].height % target.rows == 0):
        return None

    def flat(view: View) -> View:
        shaped = replace(view, rows=(view.rows[0],) * target.rows, width=-(-pixels // target.rows), flat=pixels)
        return shaped if channels is None else replace(shaped, pitch=channels, channels=range(channels))

    return [
        replace(kernel, inputs=[flat(view) for view in kernel.inputs], output=flat(kernel.output)) for kernel in kernels
    ]


def augmented(kernel: Kernel, target: Target) -> Kernel | None:
    """Channel augmentation: a thin input is loaded with the kernel's width folded into its channels."""
    if not isinstance(kernel, Window) or not kernel.filters or not target.augments_channels:
        return None
    source, filters = kernel.inputs[0], kernel.filters
    thin, taps, stride = source.shape[2], kernel.size[1], kernel.stride[1]
    wide = taps * thin
    if filters.shape[3] != thin or source.step != 1 or source.pitch != thin or stride > taps:
        return None
    if wide > 4 * target.channels or target.lines(wide) >= taps * target.lines(thin):
        return None
    before = kernel.pad[1] * thin
    after = max(0, (kernel.output.width - 1) * stride + taps - kernel.pad[1] - source.width) * thin
    if max(before, after + target.lines(wide) * target.channels - wide) > field_limit("LOAD", "pad_end"):
        return None
    rows = tuple(row * thin - before for row in source.rows)
    view = View(source.storage, rows, kernel.output.width, stride * thin, 1, range(wide), margins=(before, after))
    weights = filters.weights.reshape(*filters.shape[:2], 1, wide)
    folded = replace(filters, source=weights, starts=np.zeros_like(filters.starts))
    size, strides, pad = (kernel.size[0], 1), (kernel.stride[0], 1), (kernel.pad[0], 0)
    return replace(kernel, inputs=[view], filters=folded, size=size, stride=strides, pad=pad)


def can_chunk(kernels: list[Kernel]) -> bool:
    """Whether the kernels can make their output channels a chunk at a time, without needing another chunk's."""
    heads = {filters_of(kernel) for kernel in kernels if not is_channelwise(kernel)}
    if len({kernel.output.shape[2] for kernel in kernels}) > 1 or None in heads:
        return False
    if len(heads) > 1 and any(filters.starts.any() for filters in heads if filters):
        return False
    return all(
        view == earlier.output and is_channelwise(kernel) and not isinstance(earlier, Copy)
        for index, kernel in enumerate(kernels)
        for view in kernel.inputs
        for earlier in kernels[:index]
        if view.may_overlap(earlier.output)
    )


def chunked(kernel: Kernel, channels: range) -> Kernel:
    """The kernel that makes only these output channels."""
    if len(channels) == kernel.output.shape[2]:
        return kernel
    output = kernel.output.pick(channels=channels)
    if isinstance(kernel, Window) and kernel.filters:
        source = kernel.inputs[0].pick(channels=kernel.filters.reach(channels))
        return replace(kernel, inputs=[source], output=output, filters=kernel.filters.part(channels))
    return replace(kernel, inputs=[view.pick(channels=channels) for view in kernel.inputs], output=output)


def chunks(total: int, size: int) -> list[range]:
    return [range(total)[index * size : (index + 1) * size] for index in range(math.ceil(total / size))]
