"""PyTorch's operators on feature maps: convolutions, pools, resizes and normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tvm import relax

from vitis_offload.frontend.from_torch.torch_node import Call, converts
from vitis_offload.frontend.lowering import deformable, windows
from vitis_offload.frontend.lowering.expressions import dims, emit, like, padded, reshaped, standardized, taken
from vitis_offload.frontend.lowering.resizing import resized
from vitis_offload.ops.arithmetic.pool import adaptive_windows

RESIZES = (
    *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
)


def _rank(call: Call) -> int:
    return int(next(letter for letter in call.op if letter.isdigit()))


def _geometry(rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> windows.Geometry:
    sizes = (kernel, stride or kernel, dilation, padding, padding)
    return windows.Geometry(*(np.broadcast_to(size, rank).tolist() for size in sizes))


def _batched(x: Any, rank: int) -> Any:
    return reshaped(x, (1, *dims(x))) if len(dims(x)) == rank + 1 else x


def _uses_indices(call: Call) -> bool:
    return any(user.args[1] == 1 and user.users for user in call.node.users)


@converts("convolution")
def _convolution(
    call: Call, x: Any, weights: Any, bias: Any, stride: Any, padding: Any, dilation: Any, *rest: Any
) -> Any:
    (transposed, output_padding, groups), kernel = rest, dims(weights)[2:]
    geometry = _geometry(len(kernel), kernel, stride, padding, dilation)
    if not transposed:
        return windows.with_bias(windows.convolved(x, weights, geometry, groups), bias)
    geometry.after = np.subtract(geometry.after, output_padding).tolist()
    return windows.with_bias(windows.transposed(x, weights, geometry, groups), bias)


@converts("deform_conv2d")
def _deformable(call: Call, x: Any, weights: Any, offsets: Any, mask: Any, bias: Any, *options: Any) -> Any:
    geometry = _geometry(2, dims(weights)[2:], options[0:2], options[2:4], options[4:6])
    return deformable.convolved(x, weights, offsets, mask if options[-1] else None, bias, geometry)


@converts("max_pool2d_with_indices", "max_pool3d_with_indices")
def _max_pool(call: Call, x: Any, kernel: Any, stride: Any, padding: Any, dilation: Any, _: bool) -> Any:
    rank = _rank(call)
    x, geometry, counts = _batched(x, rank), _geometry(rank, kernel, stride, padding, dilation), call.shape[-rank:]
    results = [windows.max_pooled(x, geometry, counts)]
    results += [windows.peak_positions(x, geometry.taps(counts))] if _uses_indices(call) else []
    return [reshaped(y, call.shape) for y in results]


@converts("avg_pool1d", "avg_pool2d", "avg_pool3d")
def _average_pool(
    call: Call, x: Any, kernel: Any, stride: Any, padding: Any, _: bool, with_pad: bool, divisor: int | None = None
) -> Any:
    rank = _rank(call)
    geometry = _geometry(rank, kernel, stride, padding)
    y = windows.average_pooled(_batched(x, rank), geometry, call.shape[-rank:], with_pad, divisor or 0)
    return reshaped(y, call.shape)


@converts("adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Any, counts: Sequence[int]) -> Any:
    rank, taps = _rank(call), []
    x = laid_out = _batched(x, rank)
    for axis, count in enumerate(counts, 2):
        starts, lengths = adaptive_windows(dims(x)[axis], count)
        taps.append(starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1))
        if dims(x)[axis] % count:  # lay the windows side by side; a short one repeats its last element
            laid_out = taken(laid_out, taps[-1].ravel(), axis)
    results = [windows.max_pooled(laid_out, _geometry(rank, [along.shape[1] for along in taps], None, 0), counts)]
    results += [windows.peak_positions(x, taps)] if _uses_indices(call) else []
    return [reshaped(y, call.shape) for y in results]


@converts(*(f"{name}.vec" for name in RESIZES))
def _resize(call: Call, x: Any, sizes: Sequence[int] | None, *options: Any) -> Any:
    (*corners, scales), rank, weights = options, _rank(call), {}
    for axis, size in enumerate(dims(x)[2:]):
        alone = np.arange(rank) == axis
        identity = torch.eye(size).reshape(1, size, *np.where(alone, size, 1)).repeat(1, 1, *np.where(alone, 1, 2))
        only = [given and np.where(alone, given, other).tolist() for given, other in ((sizes, 2), (scales, 1.0))]
        response = call.node.target(identity, only[0], *corners, only[1])[0].movedim(1 + axis, 0)
        weights[2 + axis] = response.reshape(len(response), size, -1)[:, :, 0].numpy()
    return resized(x, weights, call.coordinates)


@converts("constant_pad_nd")
def _pad(call: Call, x: Any, widths: Sequence[int], value: float) -> Any:
    pads = list(zip(widths[::2], widths[1::2]))[::-1]
    return padded(x, [(0, 0)] * (len(dims(x)) - len(pads)) + pads, "constant", value)


@converts("native_group_norm")
def _group_norm(call: Call, x: Any, scale: Any, shift: Any, _: int, channels: int, *rest: Any) -> Any:
    _, groups, epsilon = rest
    scale = like(np.ones(channels), x) if scale is None else scale
    shift = like(np.zeros(channels), x) if shift is None else shift
    maps = reshaped(x, (*dims(x), 1)) if len(dims(x)) == 2 else x
    y = relax.op.nn.group_norm(maps, scale, shift, groups, 1, list(range(2, len(dims(maps)))), epsilon)
    return [reshaped(emit(y), call.shape)]


@converts("_native_batch_norm_legit.no_stats")
def _instance_norm(call: Call, x: Any, scale: Any, shift: Any, _: bool, __: float, epsilon: float) -> Any:
    """Also a batch norm that keeps no statistics."""
    samples, channels, *sizes = dims(x)
    if samples == 1 and sizes:
        scale = like(np.ones(channels), x) if scale is None else scale
        shift = like(np.zeros(channels), x) if shift is None else shift
        return [emit(relax.op.nn.instance_norm(x, scale, shift, 1, list(range(2, len(dims(x)))), epsilon))]
    y = standardized(x, [0, *range(2, len(dims(x)))], epsilon)[0]
    y = y if scale is None else emit(relax.op.multiply(y, reshaped(scale, [channels, *[1] * len(sizes)])))
    return [windows.with_bias(y, shift)]


@converts("grid_sampler_2d", "grid_sampler_3d")
def _grid_sample(call: Call, x: Any, grid: Any, method: int, padding: int, corners: bool) -> Any:
    """Relax wants the coordinates where channels are."""
    rank = _rank(call)
    return relax.op.image.grid_sample(
        x,
        relax.op.permute_dims(grid, [0, rank + 1, *range(1, rank + 1)]),
        ("bilinear", "nearest", "bicubic")[method],
        "NCHW" if rank == 2 else "NCDHW",
        ("zeros", "border", "reflection")[padding],
        corners,
    )


@converts("col2im")
def _fold(call: Call, x: Any, sizes: Sequence[int], kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    return windows.folded(x, _geometry(2, kernel, stride, padding, dilation), sizes)
