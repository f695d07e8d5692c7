"""Quicker forms of large pools. A maximum can be taken in steps, and whole rows can be pooled two at a time."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from vitis_offload.codegen.reshaping.forms import filters_of, is_pointwise
from vitis_offload.dpu.isa import AluMode
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Kernel, Window
from vitis_offload.graph.views import WORKSPACE, fresh

_MANY_PASSES = 32  # with fewer, a pipeline of half as many rounds loses more than their instructions cost


def _keeps_size(pool: Window) -> bool:
    """And each window holds its own pixel."""
    centred = all(0 <= pad < size for pad, size in zip(pool.pad, pool.size))
    return centred and pool.stride == (1, 1) and pool.inputs[0].shape == pool.output.shape


def _from_smaller(pool: Window, earlier: list[Window]) -> Window:
    """As in SPP: a pool of 9 is a pool of 5 over a pool of 5 that has been taken already."""
    for other in reversed(earlier):
        if other.inputs == pool.inputs and not other.shift and _keeps_size(other) and _keeps_size(pool):
            size = (pool.size[0] - other.size[0] + 1, pool.size[1] - other.size[1] + 1)
            pad = (pool.pad[0] - other.pad[0], pool.pad[1] - other.pad[1])
            rest = replace(pool, inputs=[other.output], size=size, pad=pad)
            if _keeps_size(rest):
                return rest
    return pool


def _cycles(pool: Window, target: Target) -> int:
    (height, width, channels), ruler = pool.output.shape, target.cautious_ruler
    work = width * target.lines(channels) * pool.size[0] * pool.size[1]
    return -(-height // target.alu_rows) * (work + ruler.misc_issue_cycles + ruler.issue_cycles)


def _separated(pool: Window, target: Target) -> list[Window]:
    """Along the rows, then down the columns, where that repays the map between them."""
    between = fresh((pool.inputs[0].height, *pool.output.shape[1:]))
    (height, width), (down, across), (top, left) = pool.size, pool.stride, pool.pad
    steps = [
        replace(pool, output=between, size=(1, width), stride=(1, across), pad=(0, left), shift=0),
        replace(pool, inputs=[between], size=(height, 1), stride=(down, 1), pad=(top, 0)),
    ]
    return steps if sum(_cycles(step, target) for step in steps) < 0.75 * _cycles(pool, target) else [pool]


def stepwise_pools(kernels: list[Kernel], target: Target) -> list[Kernel]:
    result: list[Kernel] = []
    pools: list[Window] = []
    for kernel in kernels:
        if isinstance(kernel, Window) and kernel.mode == AluMode.MAX and kernel.dilation == (1, 1):
            result += _separated(_from_smaller(kernel, pools), target)
            pools.append(kernel)
        else:
            result.append(kernel)
    return result


def _paired(conv: Kernel, pool: Kernel, target: Target) -> list[Kernel] | None:
    height, width, channels = conv.output.shape
    if not isinstance(pool, Window) or pool.filters or pool.inputs != [conv.output] or not filters_of(conv):
        return None
    whole_rows = (pool.size, pool.pad, pool.output.shape) == ((1, width), (0, 0), (height, 1, channels))
    fits = channels % target.channels == 0 and 4 * width * target.lines(channels) <= target.bank_depth
    if not (whole_rows and fits and is_pointwise(conv)) or height % 2 or height < _MANY_PASSES * target.rows:
        return None
    between, output = fresh((height // 2, width, 2 * channels)), pool.output.reshaped((height // 2, 1, 2 * channels))
    halves = [
        replace(
            conv,
            inputs=[conv.inputs[0].pick(range(half, height, 2))],
            output=between.pick(channels=range(half * channels, (half + 1) * channels)),
        )
        for half in range(2)
    ]
    return [*halves, replace(pool, inputs=[between], output=output)] if output else None


def paired_rows(kernels: list[Kernel], target: Target) -> list[Kernel]:
    """A PointNet pools each row of a convolution to one pixel. Two rows side by side need only one ALU."""
    readers = Counter(view.storage for kernel in kernels for view in kernel.reads)
    result = kernels[:1]
    for kernel in kernels[1:]:
        between = result[-1].output.storage
        private = between.region == WORKSPACE and readers[between] == 1
        result[-1:] = (private and _paired(result[-1], kernel, target)) or [result[-1], kernel]
    return result
