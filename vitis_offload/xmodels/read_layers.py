"""XIR operators as int8 layers. A quantized xmodel's `conv2d` and a compiled one's `conv2d-fix` read alike."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import HARD_SIGMOID_FIX, quantize_weights
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.views import Shape
from vitis_offload.ops import (
    Add,
    ChannelMax,
    Concat,
    Constant,
    Conv,
    DepthToSpace,
    HardSigmoid,
    Mul,
    Pool,
    Remap,
    Reshape,
    Select,
    reduce,
)
from vitis_offload.ops import pool as pools
from vitis_offload.ops.patterns import BATCH, Unsupported, require
from vitis_offload.ops.resize import BILINEAR_FACTORS, bilinear
from vitis_offload.xmodels.conventions import OWN_OP, height_first, map_shape

KEEP = "It runs on the CPU, as with AMD's compiler."
_UNIT_FIX = 6  # of weights that are exactly 1, or a bilinear filter's


@dataclass
class Site:
    """An operator with its surroundings."""

    op: xir.Op
    fix: int  # of its output
    activation: Activation
    target: Target
    dims: Callable[[str], tuple[int, ...]]
    layer: Callable[[str], Layer]
    parameter: Callable[[str], tuple[np.ndarray, int] | None]  # an int8 constant and its fix point
    warn: Callable[[str], None]

    @property
    def attrs(self) -> dict[str, Any]:
        return self.op.attrs

    @property
    def shape(self) -> Shape:
        return map_shape(self.op.tensor.shape)

    @property
    def input_dims(self) -> tuple[int, ...]:
        return self.dims(self.op.args["input"][0])

    @property
    def source(self) -> Layer:
        return self.layer(self.op.args["input"][0])

    @property
    def image(self) -> Layer:
        require(len(self.input_dims) == 4, f"rank {len(self.input_dims)} is not 4", KEEP)
        BATCH.check(self.input_dims[0], self.target)
        return self.source

    def required_parameter(self, name: str) -> tuple[np.ndarray, int]:
        found = self.parameter(name)
        if found is None:
            raise Unsupported("its weights are not quantized constants", KEEP)
        return found

    def bias(self, count: int, product_fix: int) -> tuple[np.ndarray, int]:
        if "bias" not in self.op.args:
            return np.zeros(count, np.int8), product_fix
        bias, fix = self.required_parameter(self.op.args["bias"][0])
        return bias.reshape(count), fix


READERS: dict[str, Callable[[Site], Layer]] = {}


def _reads(*kinds: str) -> Callable:
    def register(reader: Callable[[Site], Layer]) -> Callable[[Site], Layer]:
        READERS.update({name: reader for kind in kinds for name in (kind, f"{kind}-fix")})
        return reader

    return register


def _at(layer: Layer, source: Layer) -> Layer:
    """A helper layer keeps its input's fix point."""
    layer.fix = source.fix
    return layer


def _unit_conv(conv: Conv) -> Conv:
    """Quantize a convolution whose float weights are exact in int8."""
    weights, bias = quantize_weights(conv.weights, _UNIT_FIX), np.zeros(conv.shape[2], np.int8)
    return replace(conv, weights=weights, bias=bias, weight_fix=_UNIT_FIX, bias_fix=conv.inputs[0].fix + _UNIT_FIX)


def _near_pad(
    site: Site, size: tuple[int, int], reach: list[int], stride: tuple[int, int], out: Shape
) -> tuple[int, int]:
    left, right, top, bottom = site.attrs.get("pad", (0, 0, 0, 0))
    pad = [top, left]
    if site.attrs.get("pad_mode") == "SAME" and not site.op.type.endswith("-fix"):
        for axis, given in enumerate((top + bottom, left + right)):
            pad[axis] += max(0, (out[axis] - 1) * stride[axis] + reach[axis] + 1 - size[axis] - given) // 2
    return pad[0], pad[1]


def _finished_conv(site: Site, source: Layer, weights: np.ndarray, weight_fix: int, **geometry: Any) -> Conv:
    bias, bias_fix = site.bias(len(weights), source.fix + weight_fix)
    parameters: dict[str, Any] = {
        "weights": np.ascontiguousarray(weights),
        "weight_fix": weight_fix,
        "bias": bias,
        "bias_fix": bias_fix,
    }
    conv = Conv(inputs=[source], shape=site.shape, activation=site.activation, **parameters, **geometry)
    if len(weights) != site.shape[2] or weights.shape[3] * conv.groups != source.shape[2] or len(weights) % conv.groups:
        raise ValueError(f"the weights of {site.op.name!r} do not match its tensors")
    if (
        min(*conv.stride, *conv.dilation, *conv.upsample) < 1
        or max(map(abs, conv.pad + conv.overhang + conv.dilation)) > 4096
    ):
        raise ValueError(f"the window of {site.op.name!r} does not match its tensors")
    require(min(conv.pad) >= 0, "its padding is not below its kernel size", KEEP)
    conv.check_limits(site.target)
    return conv


@_reads("conv2d", "depthwise-conv2d", "transposed-conv2d", "transposed-depthwise-conv2d")
def _conv(site: Site) -> Layer:
    source, (weights, fix) = site.image, site.required_parameter(site.op.args["weights"][0])
    if "depthwise" in site.op.type:  # [multiplier, row, column, channel]
        weights = weights.transpose(3, 0, 1, 2).reshape(-1, *weights.shape[1:3], 1)
    stride, dilation = height_first(site.attrs["stride"]), height_first(site.attrs.get("dilation", (1, 1)))
    reach = [(size - 1) * step for size, step in zip(weights.shape[1:3], dilation)]
    geometry: dict[str, Any] = {"groups": source.shape[2] // weights.shape[3], "dilation": dilation}
    if site.op.type.startswith("transposed"):
        crop = _near_pad(site, site.shape[:2], reach, stride, source.shape)
        return _finished_conv(
            site, source, weights, fix, upsample=stride, pad=(reach[0] - crop[0], reach[1] - crop[1]), **geometry
        )
    pad = _near_pad(site, source.shape[:2], reach, stride, site.shape)
    return _finished_conv(site, source, weights, fix, stride=stride, pad=pad, **geometry)


@_reads("matmul")
def _dense(site: Site) -> Layer:
    weights, fix = site.required_parameter(site.op.args["input"][1])
    require(weights.ndim == 2 and not site.attrs.get("transpose_a"), "its weights are not one matrix", KEEP)
    return _finished_conv(
        site, site.source, (weights if site.attrs.get("transpose_b") else weights.T)[:, None, None], fix
    )


@_reads("scale")
def _scale(site: Site) -> Layer:
    rank = len(site.input_dims)
    require(site.attrs.get("axis", -1) % rank == rank - 1, "it does not scale the channels", KEEP)
    weights, fix = site.required_parameter(site.op.args["scale"][0])
    return _finished_conv(site, site.source, weights.reshape(-1, 1, 1, 1), fix, groups=weights.size)


def _pool(
    site: Site, window: tuple[int, int], stride: tuple[int, int], pad: tuple[int, int], average: bool, shape: Shape
) -> Pool:
    source = site.image
    pools.OVERLAPPING_KERNEL.check(max(window), site.target)
    pools.STRIDE.check(max(stride), site.target)
    pools.PAD.check(max(pad), site.target)
    layer = Pool(inputs=[source], shape=shape, window=window, stride=stride, pad=pad)
    if min(*window, *stride) < 1 or min(pad) < 0 or shape[2] != source.shape[2] or max(layer.overhang) > 256:
        raise ValueError(f"the window of {site.op.name!r} does not match its tensors")
    if average:
        multiplier, shift = site.attrs.get("offload_factor") or pools.amd_reciprocal(window)
        layer.divisor, layer.factor = math.prod(window), (multiplier, shift)
    return layer


@_reads("maxpool2d", "avgpool2d", "pool")
def _plain_pool(site: Site) -> Layer:
    size = site.image.shape[:2]
    window = size if site.attrs.get("global") else height_first(site.attrs["kernel"])
    stride, average = height_first(site.attrs["stride"]), site.op.type == "avgpool2d" or site.attrs.get("type") == "AVG"
    pad = _near_pad(site, size, [k - 1 for k in window], stride, site.shape)
    layer = _pool(site, window, stride, pad, average, site.shape)
    if average and any(layer.pad + layer.far_pad) and not site.attrs.get("count_include_pad", True):
        site.warn("the DPU counts padding in an average, as with AMD's compiler")
    return layer


@_reads("reduction_mean", "reduction_max", "argmax")
def _reduction(site: Site) -> Layer:
    source, axes = site.image, {axis % 4 for axis in np.ravel(site.attrs["axis"]).tolist()}
    height, width, channels = source.shape
    layer: Layer
    if axes == {3} and "mean" not in site.op.type:
        require(site.target.argmax, f"fingerprint {site.target.fingerprint:#x} lacks argmax on save", KEEP)
        reduce.CHANNELS.check(channels, site.target)
        layer = ChannelMax(inputs=[source], shape=(height, width, 1), index="argmax" in site.op.type)
    else:
        require(axes <= {1, 2} and "argmax" not in site.op.type, f"axes {sorted(axes)} are not rows and columns", KEEP)
        window = (height if 1 in axes else 1, width if 2 in axes else 1)
        layer = _pool(
            site, window, (1, 1), (0, 0), "mean" in site.op.type, (height // window[0], width // window[1], channels)
        )
    layer.fix = site.fix
    return Reshape.of(layer, site.shape)


def _operand(site: Site, name: str) -> Layer:
    constant = site.parameter(name)
    if constant:
        data = constant[0].reshape(map_shape(constant[0].shape))
        data = np.ascontiguousarray(np.broadcast_to(data, (*data.shape[:2], site.shape[2])))
        layer: Layer = Constant(shape=(*data.shape[:2], site.shape[2]), data=data, fix=constant[1])
    else:
        layer = site.layer(name)
    require(
        all(size in (1, whole) for size, whole in zip(layer.shape, site.shape)),
        "it broadcasts along part of an axis",
        KEEP,
    )
    return layer if layer.shape[2] == site.shape[2] else _at(Select.of(layer, np.zeros(site.shape[2], int)), layer)


@_reads("add", "mul", "eltwise", "depthwise")
def _elementwise(site: Site) -> Layer:
    kind = site.attrs.get("type", site.op.type if site.op.type in ("add", "mul") else "add").lower()
    operands = [_operand(site, name) for name in site.op.args["input"]]
    relu = site.activation == Activation.RELU
    require(kind == "add" or (kind == "mul" and len(operands) == 2), f"the DPU has no elementwise {kind}", KEEP)
    require(len(operands) <= 4, f"{len(operands)} operands is over 4", KEEP)
    return (Add if kind == "add" else Mul)(inputs=operands, shape=site.shape, relu=relu)


@_reads("hard-sigmoid")
def _hard_sigmoid(site: Site) -> Layer:
    require(site.fix >= HARD_SIGMOID_FIX or site.op.type.endswith("-fix"), f"its fix point {site.fix} is below 7", KEEP)
    require(site.source.fix <= 20 and site.fix <= 14 + max(site.source.fix, 0), "its shifts do not fit the ALU", KEEP)
    return HardSigmoid(inputs=[site.source], shape=site.shape)


@_reads("concat")
def _concat(site: Site) -> Layer:
    dims = site.op.tensor.shape
    axis = site.attrs["axis"] % len(dims)
    map_axis = max(0, axis - len(dims) + 3)
    require(map_axis or math.prod(dims[:axis]) == 1, f"axis {axis} is not an axis of the map", KEEP)
    parts = [site.layer(name) for name in site.op.args["input"]]
    if any(part.shape[a] != site.shape[a] for part in parts for a in range(3) if a != map_axis):
        raise ValueError(f"the parts of {site.op.name!r} do not match")
    return Concat.of(parts, map_axis)


@_reads("reshape", "flatten", "squeeze", "identity", "fix", "transpose")
def _reshape(site: Site) -> Layer:
    if site.op.type == "transpose":
        moved = [axis for axis in site.attrs["order"] if site.input_dims[axis] > 1]
        require(moved == sorted(moved), "the DPU has no engine that transposes", KEEP)
    if math.prod(site.source.shape) != math.prod(site.shape):
        raise ValueError(f"{site.op.name!r} changes the number of elements")
    return Reshape.of(site.source, site.shape)


def activated(source: Layer, activation: Activation) -> Conv:
    return _unit_conv(Conv.affine(source, activation=activation))


@_reads("relu", "relu6", "leaky-relu")
def _activation(site: Site) -> Layer:
    if site.activation == Activation.RELU:
        return Add(inputs=[site.source], shape=site.shape, relu=True)
    return activated(site.source, site.activation)


@_reads("resize", "upsample", "downsample")
def _resize(site: Site) -> Layer:
    source, mode = site.image, site.attrs["mode"]
    before, after = source.shape[:2], site.shape[:2]
    change = f"{mode.lower()} from {before[0]}x{before[1]} to {after[0]}x{after[1]}"
    require(not site.attrs.get("align_corners") or before == (1, 1), f"{change} has align_corners", KEEP)
    shrinks = all(b % a == 0 for a, b in zip(after, before))
    require(shrinks or all(a % b == 0 for a, b in zip(after, before)), f"{change} is not by a whole factor", KEEP)
    if shrinks and before != after and (mode != "NEAREST" or site.attrs.get("half_pixel_centers")):
        site.warn(
            f"{change} becomes plain sub-sampling, as with AMD's compiler; the quantized graph computes otherwise"
        )
    if shrinks or mode == "NEAREST" or before == (1, 1):
        return Remap.of(source, *(np.arange(a) * b // a for a, b in zip(after, before)))
    factor = after[0] // before[0]
    centred = bool(site.attrs.get("half_pixel_centers"))
    factors = BILINEAR_FACTORS if centred else (*BILINEAR_FACTORS, 8)
    require(factor in factors and after[1] == factor * before[1], f"{change} is not by one of {factors}", KEEP)
    conv = bilinear(source, factor, centred)
    _at(conv.inputs[0], source)
    return _unit_conv(conv)


@_reads("pad")
def _pad(site: Site) -> Layer:
    source, widths, mode = site.image, site.attrs["paddings"], site.attrs["mode"]
    values = site.attrs.get("constant_values", ())
    require(not any(widths[:2] + widths[6:]), "it pads the batch or the channels", KEEP)
    require(mode != "CONSTANT" or not any(values), "it does not pad with zeros", KEEP)
    if (source.shape[0] + sum(widths[2:4]), source.shape[1] + sum(widths[4:6])) != site.shape[:2]:
        raise ValueError(f"the padding of {site.op.name!r} does not match its tensors")
    return Remap.padding(source, widths[2:4], widths[4:6], mode.lower())


@_reads("strided_slice")
def _slice(site: Site) -> Layer:
    attrs, dims, source = site.attrs, site.input_dims, site.source
    masks = any(attrs.get(f"{mask}_mask") for mask in ("ellipsis", "new_axis", "shrink_axis"))
    require(
        not masks and len(attrs["begin"]) == len(dims) and math.prod(dims[:-3]) == 1,
        "it changes the rank or the batch",
        KEEP,
    )
    tables = [np.zeros(1, int)] * 2
    for axis, (size, begin, end, step) in enumerate(zip(dims, attrs["begin"], attrs["end"], attrs["strides"])):
        begin, end = (
            None if attrs.get(mask, 0) >> axis & 1 else at for mask, at in (("begin_mask", begin), ("end_mask", end))
        )
        tables.append(np.arange(size)[begin:end:step])
    return Select.of(_at(Remap.of(source, *tables[-3:-1]), source), tables[-1])


@_reads("pixel-shuffle", "tile")
def _pixel_shuffle(site: Site) -> Layer:
    source = site.image
    require(site.shape[2] < source.shape[2], "it moves pixels into channels", KEEP)
    if not site.op.type.startswith("tile"):  # PyTorch's order of channels; a tile has the DPU's
        source = _at(Select.of(source, np.arange(source.shape[2]).reshape(site.shape[2], -1).T.ravel()), source)
    return DepthToSpace(inputs=[source], shape=site.shape)


@_reads(OWN_OP)
def _own(site: Site) -> Layer:
    kind = {kind.__name__: kind for kind in (Remap, Select, DepthToSpace, ChannelMax, Pool)}[site.attrs["layer"]]
    values: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        if f"offload_{field.name}" in site.attrs:
            value = site.attrs[f"offload_{field.name}"]
            values[field.name] = (
                np.array(value) if "ndarray" in str(field.type) else tuple(value) if isinstance(value, list) else value
            )
    if kind is ChannelMax:
        require(site.target.argmax, f"fingerprint {site.target.fingerprint:#x} lacks argmax on save", KEEP)
    return kind(inputs=[site.source], shape=site.shape, **values)


def read_layer(site: Site) -> Layer:
    """A new layer, with the site's fix point. Layers that it needs on the way are its inputs."""
    require(site.op.type in READERS, f"the DPU has no engine for {site.op.type}", KEEP)
    layer = READERS[site.op.type](site)
    if layer.shape != site.shape:
        raise ValueError(f"the shape of {site.op.name!r} does not follow from its inputs")
    if any(layer is site.layer(name) for name in site.op.args["input"][:1] if site.parameter(name) is None):
        layer = Reshape(inputs=[layer], shape=layer.shape)
    layer.fix = site.fix
    if isinstance(layer, Conv):
        if layer.shifts[0] < 0 and site.op.type not in ("conv2d-fix", "depthwise-conv2d-fix"):
            # With nothing to round, shifting left afterwards is exact, saturation included.
            layer.fix += layer.shifts[0]
            require(
                layer.activation in (Activation.NONE, Activation.RELU),
                f"its shift_cut {layer.fix - site.fix} is below 0",
                KEEP,
            )
            return Reshape(inputs=[layer], shape=layer.shape, fix=site.fix)
        if not layer.can_fuse(layer.activation, site.target):
            raise Unsupported(
                f"fingerprint {site.target.fingerprint:#x} lacks leaky ReLU on conv", "Use a DPU that has it."
            )
    return layer
