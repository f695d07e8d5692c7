"""A deformable convolution: the CPU samples each tap where its offset says, and a 1x1 convolution does the sums."""

from __future__ import annotations

import math
from typing import Any

from tvm import relax, tirx
from tvm.script.ir_builder import tirx as T

from vitis_offload.frontend.lowering import windows
from vitis_offload.frontend.lowering.expressions import cast, dims, emit, reshaped
from vitis_offload.frontend.lowering.loops import counting, looped
from vitis_offload.graph.source import Work

_FLOATS_FOR_A_PLACE = 24  # finding a tap's four neighbours takes about as long as streaming so many


def _channels_last(x: Any) -> Any:
    return emit(relax.op.permute_dims(cast(x, "float32"), [0, 2, 3, 1]))


def _channels_first(x: Any) -> Any:
    return emit(relax.op.permute_dims(x, [0, 3, 1, 2]))


def _neighbours(position: Any, size: int) -> list[tuple[Any, Any]]:
    """The two nearest places along an axis, with their shares. One outside the map has none, nor has a NaN's."""
    position = T.bind(tirx.Select(tirx.all(position > -1.0, position < float(size)), position, -1.0))
    below = T.bind(tirx.floor(position))
    low = T.bind(below.astype("int64"))
    return [
        (T.bind(tirx.max(tirx.min(at, size - 1), 0)), T.bind(tirx.Select(tirx.all(at >= 0, at < size), share, 0.0)))
        for at, share in ((low, 1.0 - (position - below)), (low + 1, position - below))
    ]


def _sampled(x: Any, offsets: Any, mask: Any, geometry: windows.Geometry, groups: int) -> Any:
    """Channels last, in the order of group, tap, and channel of that group."""
    (samples, channels, *sizes), (_, pairs, rows, columns), taps = dims(x), dims(offsets), math.prod(geometry.kernel)
    fields = pairs // (2 * taps)  # groups of channels with offsets of their own
    in_group, in_field = channels // groups, channels // fields
    run = math.gcd(in_group, in_field)

    def write(image: Any, moves: Any, *rest: Any) -> None:
        *gains, output = rest
        with counting(samples) as n, counting(rows) as row, counting(columns) as column, counting(fields * taps) as i:
            field, tap = i // taps, i % taps
            along = []
            for axis, (at, k) in enumerate(((row, tap // geometry.kernel[1]), (column, tap % geometry.kernel[1]))):
                usual = at * geometry.stride[axis] + k * geometry.dilation[axis] - geometry.before[axis]
                along.append(
                    _neighbours(T.bind(usual.astype("float32") + moves[n, row, column, 2 * i + axis]), sizes[axis])
                )
            gain = gains[0][n, row, column, i] if gains else 1.0
            corners = [(y, x, T.bind(gain * down * across)) for y, down in along[0] for x, across in along[1]]
            with counting(in_field // run) as part:
                first = T.bind(field * in_field + part * run)
                start = T.bind((first // in_group * taps + tap) * in_group + first % in_group)
                with counting(run) as c:
                    a, b, *others = (image[n, y, x, first + c] * share for y, x, share in corners)
                    output[n, row, column, start + c] = sum(others, a + b)

    places = samples * rows * columns * taps
    work = Work(places * (2 * channels + fields * _FLOATS_FOR_A_PLACE), 4 * places * channels)
    args = [_channels_last(y) for y in (x, offsets, mask) if y is not None]
    return looped("deformable_sampling", write, args, [(samples, rows, columns, taps * channels)], work)[0]


def convolved(x: Any, weights: Any, offsets: Any, mask: Any, bias: Any, geometry: windows.Geometry) -> Any:
    filters, in_group = dims(weights)[:2]
    groups = dims(x)[1] // in_group
    patches = _sampled(x, offsets, mask, geometry, groups)
    flat = reshaped(_channels_last(weights), [filters, in_group * math.prod(geometry.kernel)])
    if groups == 1:  # the many patches then need no turning, only the few sums
        y = _channels_first(relax.op.matmul(patches, relax.op.permute_dims(flat)))
    else:
        y = emit(relax.op.nn.conv2d(_channels_first(patches), reshaped(flat, [*dims(flat), 1, 1]), groups=groups))
    return windows.with_bias(y, None if bias is None else cast(bias, "float32"))
