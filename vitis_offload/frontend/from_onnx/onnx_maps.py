"""ONNX's operators on feature maps: convolutions, pools, resizes and normalizations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper
from tvm import relax

from vitis_offload.frontend.from_onnx.onnx_front import OLD_ROUNDING
from vitis_offload.frontend.from_onnx.onnx_node import Call, converts, evaluate
from vitis_offload.frontend.lowering import deformable, windows
from vitis_offload.frontend.lowering.expressions import (
    Refused,
    cast,
    constant,
    dims,
    dtype,
    emit,
    items,
    like,
    reshaped,
    scaled,
    standardized,
)
from vitis_offload.frontend.lowering.resizing import resized


def _geometry(call: Call, kernel: Sequence[int]) -> windows.Geometry:
    rank, attrs = len(kernel), call.attrs
    pads = attrs.get("pads") if attrs.get("auto_pad", "NOTSET") in ("NOTSET", "") else None
    pads = pads or [0] * 2 * rank
    ones = [1] * rank
    return windows.Geometry(kernel, attrs.get("strides", ones), attrs.get("dilations", ones), pads[:rank], pads[rank:])


def _share_pads(geometry: windows.Geometry, totals: Sequence[int], more_after: bool) -> None:
    halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
    geometry.before, geometry.after = halves if more_after else halves[::-1]


def _sliding(call: Call, kernel: Sequence[int]) -> windows.Geometry:
    geometry, mode = _geometry(call, kernel), call.attrs.get("auto_pad", "")
    if mode.startswith("SAME"):
        sizes = zip(dims(call[0])[2:], geometry.stride, geometry.spans)
        totals = [max(0, (size - 1) // stride * stride + span - size) for size, stride, span in sizes]
        _share_pads(geometry, totals, mode == "SAME_UPPER")
    return geometry


@converts("Conv")
def _convolution(call: Call) -> Any:
    weights = call[1]
    y = windows.convolved(call[0], weights, _sliding(call, dims(weights)[2:]), call.attrs.get("group", 1))
    return windows.with_bias(y, call[2])


@converts("DeformConv")
def _deformable(call: Call) -> Any:
    if len(dims(call[0])) != 4:
        raise Refused("its map is not two-dimensional")
    return deformable.convolved(call[0], call[1], call[2], call[4], call[3], _geometry(call, dims(call[1])[2:]))


@converts("ConvTranspose")
def _transposed_convolution(call: Call) -> Any:
    x, weights, mode = call[0], call[1], call.attrs.get("auto_pad", "")
    geometry, sizes = _geometry(call, dims(weights)[2:]), np.array(dims(x)[2:])
    extra = call.attrs.get("output_padding", [0] * len(sizes))
    wanted = call.attrs.get("output_shape", sizes * geometry.stride if mode.startswith("SAME") else None)
    whole = (sizes - 1) * geometry.stride + geometry.spans + extra
    if wanted is not None:
        excess = whole - wanted[-len(sizes) :]
        _share_pads(geometry, np.maximum(excess, 0).tolist(), mode == "SAME_UPPER")
        extra = extra + np.maximum(-excess, 0) * ("output_shape" in call.attrs)
    geometry.after = np.subtract(geometry.after, extra).tolist()
    return windows.with_bias(windows.transposed(x, weights, geometry, call.attrs.get("group", 1)), call[2])


def _pool_windows(call: Call) -> tuple[windows.Geometry, list[int]]:
    geometry, counts = _sliding(call, call.attrs["kernel_shape"]), []
    for size, span, stride, before, after in zip(
        dims(call[0])[2:], geometry.spans, geometry.stride, geometry.before, geometry.after
    ):
        room = size + before + after - span
        # With ceil_mode a window may hang over the end, but must start inside the input.
        hanging = min(-(-room // stride), (size + before - 1) // stride)
        counts.append(1 + (hanging if call.attrs.get("ceil_mode") else max(room, 0) // stride))
    return geometry, counts


@converts("MaxPool")
def _max_pool(call: Call) -> Any:
    x, (geometry, counts) = call[0], _pool_windows(call)
    peaks = windows.max_pooled(x, geometry, counts)
    if call.outputs == 1:
        return peaks
    samples, channels, *sizes = dims(x)
    positions = windows.peak_positions(x, geometry.taps(counts))
    if call.attrs.get("storage_order"):
        by_column = np.arange(math.prod(sizes)).reshape(sizes, order="F").ravel()
        positions = relax.op.take(constant(by_column), positions, 0)
    starts = np.arange(samples * channels).reshape(samples, channels, *[1] * len(sizes)) * math.prod(sizes)
    return [peaks, relax.op.add(positions, constant(starts))]


@converts("AveragePool")
def _average_pool(call: Call) -> Any:
    return windows.average_pooled(call[0], *_pool_windows(call), bool(call.attrs.get("count_include_pad")))


@converts("LpPool")
def _lp_pool(call: Call) -> Any:
    x, p = call[0], call.attrs.get("p", 2)
    sums = windows.average_pooled(emit(relax.op.power(relax.op.abs(x), like(p, x))), *_pool_windows(call), True, 1)
    return relax.op.power(sums, like(1 / p, x))


@converts("MaxUnpool")
def _max_unpool(call: Call) -> Any:
    x, geometry = call[0], _geometry(call, call.attrs["kernel_shape"])
    sizes = (np.array(dims(x)[2:]) - 1) * geometry.stride + geometry.spans - geometry.before - geometry.after
    shape, flat = call.known(2, "output_shape", [*dims(x)[:2], *sizes]), [math.prod(dims(x))]
    zeros = relax.op.zeros((int(math.prod(shape)),), dtype(x))
    return reshaped(emit(relax.op.scatter_elements(zeros, reshaped(call[1], flat), reshaped(x, flat))), shape)


def _resize_weights(call: Call, size: int, scale: float | None, count: int, region: Sequence[float]) -> np.ndarray:
    """The columns are doubled only so that ONNX Runtime never takes the resize for a copy."""
    values = {"x": np.eye(size, dtype=np.float32)[None, :, :, None]}
    values["roi"] = np.array([0, 0, region[0], 0, 1, 1, region[1], 1], np.float32)
    if scale is None:
        values["sizes"] = np.array([1, size, count, 2], np.int64)
    else:
        values["scales"] = np.array([1, 1, scale, 2], np.float32)
    dropped = ("axes", "keep_aspect_ratio_policy", "extrapolation_value")
    attrs = {name: value for name, value in call.attrs.items() if name not in dropped}
    if attrs.get("nearest_mode") == OLD_ROUNDING:
        attrs["nearest_mode"] = "floor" if count >= size else "ceil"
    names = [name if name in values else "" for name in ("x", "roi", "scales", "sizes")]
    return evaluate(helper.make_node("Resize", names, ["y"], **attrs), values, call.opset)[0][0, :, :, 0].T


@converts("Resize")
def _resize(call: Call) -> Any:
    x, shape = call[0], dims(call[0])
    axes = [axis % len(shape) for axis in call.attrs.get("axes", range(len(shape)))]
    cropping = call.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    region = (cropping and call.known(1, "roi")) or [0] * len(axes) + [1] * len(axes)
    sizes, scales = call.known(3, "sizes"), call.known(2, "scales", [None] * len(axes))
    if not dtype(x).startswith("float") and call.attrs.get("mode", "nearest") != "nearest":
        raise Refused(f"it interpolates {dtype(x)} values")
    if (policy := call.attrs.get("keep_aspect_ratio_policy", "stretch")) != "stretch" and sizes:
        scale = (min if policy == "not_larger" else max)(size / shape[axis] for size, axis in zip(sizes, axes))
        sizes = [math.floor(scale * shape[axis] + 0.5) for axis in axes]
        scales = [scale if int(scale * shape[axis]) == size else None for size, axis in zip(sizes, axes)]
    counts = sizes or [int(np.float32(scale) * np.float32(shape[axis])) for scale, axis in zip(scales, axes)]
    if counts == [shape[axis] for axis in axes] and not cropping:
        return x
    weights = {
        axis: _resize_weights(call, shape[axis], scale, count, region[index :: len(axes)])
        for index, (axis, scale, count) in enumerate(zip(axes, scales, counts))
        if count != shape[axis] or scale not in (None, 1) or region[index :: len(axes)] != [0, 1]
    }
    y = resized(x, weights, call.coordinates)
    for axis, matrix in weights.items():
        if not (inside := matrix.any(1)).all():
            mask = constant(inside.reshape(-1, *[1] * (len(shape) - axis - 1)))
            y = emit(relax.op.where(mask, y, like(call.attrs.get("extrapolation_value", 0), x)))
    return y


@converts("SpaceToDepth")
def _space_to_depth(call: Call) -> Any:
    (samples, channels, height, width), block = dims(call[0]), call.attrs["blocksize"]
    cells = reshaped(call[0], [samples, channels, height // block, block, width // block, block])
    order = [0, 1, 3, 5, 2, 4] if call.attrs.get("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    shape = [samples, channels * block**2, height // block, width // block]
    return reshaped(emit(relax.op.permute_dims(cells, order)), shape)


@converts("Col2Im")
def _fold(call: Call) -> Any:
    sizes, geometry = call.known(1, "image_shape"), _geometry(call, call.known(2, "block_shape"))
    return windows.folded(call[0], geometry, sizes)


@converts("BatchNormalization")
def _batch_norm(call: Call) -> Any:
    """In training mode it is how PyTorch exports a batch norm that keeps no statistics."""
    x, epsilon = call[0], call.attrs.get("epsilon", 1e-5)
    scale, shift, mean, variance = (cast(value, dtype(x)) for value in call.tensors()[1:])
    if not call.attrs.get("training_mode"):
        return items(relax.op.nn.batch_norm(x, scale, shift, mean, variance, 1, epsilon, training=False))[0]
    axes, momentum = [0, *range(2, len(dims(x)))], call.attrs.get("momentum", 0.9)
    y = relax.op.multiply(standardized(x, axes, epsilon)[0], reshaped(scale, [*dims(scale), *[1] * (len(axes) - 1)]))
    running = [
        relax.op.add(scaled(old, momentum), scaled(emit(statistic(x, axes)), 1 - momentum))
        for old, statistic in ((mean, relax.op.mean), (variance, relax.op.variance))
    ]
    return [windows.with_bias(emit(y), shift), *running]


@converts("LayerNormalization")
def _layer_norm(call: Call) -> Any:
    x, scale, shift, epsilon = call[0], call[1], call[2], call.attrs.get("epsilon", 1e-5)
    axes = list(range(len(dims(x))))[call.attrs.get("axis", -1) :]
    if call.outputs == 1 and shift is not None and dims(scale) == dims(shift) == dims(x)[axes[0] :]:
        return relax.op.nn.layer_norm(x, scale, shift, axes, epsilon)
    y, mean, inverse = standardized(x, axes, epsilon)
    y = relax.op.multiply(y, scale)
    return [y if shift is None else relax.op.add(y, shift), mean, inverse]


@converts("RMSNormalization")
def _rms_norm(call: Call) -> Any:
    x, axes = call[0], list(range(len(dims(call[0]))))[call.attrs.get("axis", -1) :]
    power = relax.op.add(relax.op.mean(relax.op.multiply(x, x), axes, True), like(call.attrs.get("epsilon", 1e-5), x))
    return relax.op.multiply(relax.op.multiply(x, relax.op.rsqrt(power)), call[1])


@converts("LpNormalization")
def _lp_norm(call: Call) -> Any:
    x, axis = call[0], call.attrs.get("axis", -1)
    if call.attrs.get("p", 2) == 1:
        norm = emit(relax.op.sum(relax.op.abs(x), axis, keepdims=True))
    else:
        norm = emit(relax.op.sqrt(relax.op.sum(relax.op.multiply(x, x), axis, keepdims=True)))
    return relax.op.where(relax.op.equal(norm, like(0, x)), like(0, x), relax.op.divide(x, norm))


@converts("LRN")
def _local_response_norm(call: Call) -> Any:
    x, size, attrs = call[0], call.attrs["size"], call.attrs
    samples, channels, *sizes = dims(x)
    squares = reshaped(emit(relax.op.multiply(x, x)), [samples, 1, channels, math.prod(sizes)])
    across = windows.Geometry([size, 1], [1, 1], [1, 1], [(size - 1) // 2, 0], [size // 2, 0])
    mean = reshaped(windows.average_pooled(squares, across, dims(squares)[2:], True), dims(x))
    base = relax.op.add(scaled(mean, attrs.get("alpha", 1e-4)), like(attrs.get("bias", 1), x))
    return relax.op.divide(x, relax.op.power(base, like(attrs.get("beta", 0.75), x)))
