"""The convolution layer: dense, grouped, depthwise, dilated and transposed, with its activation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import LEAKY_SLOPE, RELU6_FIX, dequantize, quantize_weights, widest_fix
from vitis_offload.graph.kernels import Filters, Pair, Window
from vitis_offload.graph.layer import Builder, ChannelLink, Layer, XirForm
from vitis_offload.graph.views import View
from vitis_offload.ops.base.libraries import functional, relax, torch
from vitis_offload.ops.base.patterns import (
    USE_NATIVE,
    Limit,
    require,
)
from vitis_offload.ops.base.sliding import Sliding
from vitis_offload.ops.base.xir_reading import KEEP, Site, height_first, reads

KERNEL = Limit(
    "conv", "kernel size", lambda target: target.max_conv_kernel, "Stack two smaller convolutions, and fine-tune."
)
SPLIT_KERNEL = Limit("any conv", "kernel size", lambda _: 256, "Stack smaller convolutions, and fine-tune.")
STRIDE = Limit(
    "conv",
    "stride",
    lambda target: target.max_conv_stride,
    "Build the float model with --compiler native.",
)
TRANSPOSED_KERNEL = Limit("transposed conv", "kernel size over stride", KERNEL.bound, "Use a smaller kernel.")
DEPTHWISE_KERNEL = Limit("depthwise conv", "kernel size", lambda _: 256, "Use a smaller kernel.")
DEPTHWISE_STRIDE = Limit("depthwise conv", "stride", lambda _: 256, "Use a smaller stride.")
DEPTHWISE_TAPS = Limit("depthwise conv", "kernel area", lambda target: target.bank_depth // 2, "Use a smaller kernel.")
DEPTHWISE_PAD = Limit("depthwise conv", "padding", lambda _: 15, "Pad with F.pad before the convolution.")
# What all of AMD's quantizers keep to, and so what hardware has been seen to run.
MAX_SHIFT_CUT, MAX_SHIFT_BIAS = 16, 15
_MAX_SHIFT_BIAS_FIELD = 20
_EXACT_IN_FLOAT32 = 1 << 24
_UNIT_FIX = 6  # of weights that are exactly 1, or a bilinear filter's
_PATCH_ELEMENTS = 1 << 22


@dataclass(eq=False, repr=False, kw_only=True)
class Conv(Sliding):
    """A transposed convolution is one whose input is first spread `upsample` apart, with zeros between."""

    absorbs_scales = True

    weights: np.ndarray  # [filter, row, column, channel in the group]; int8 once quantized
    bias: np.ndarray
    groups: int = 1
    upsample: Pair = (1, 1)
    activation: Activation = Activation.NONE
    weight_fix: int = 0
    bias_fix: int = 0

    @staticmethod
    def affine(source: Layer, scale: Any = 1.0, shift: Any = 0.0, activation: Activation = Activation.NONE) -> Conv:
        """A scale and shift for each channel. It is folded into a neighbour wherever that is exact."""
        channels = source.shape[2]
        scales, shifts = (np.broadcast_to(np.ravel(value), channels).astype(np.float32) for value in (scale, shift))
        weights = scales.reshape(-1, 1, 1, 1)
        return Conv(
            inputs=[source], shape=source.shape, weights=weights, bias=shifts, groups=channels, activation=activation
        )

    @property
    def size(self) -> Pair:
        return self.weights.shape[1], self.weights.shape[2]

    @property
    def loaded_size(self) -> list[int]:
        """Of the largest filter that is loaded; a transposed convolution loads one phase at a time."""
        return [-(-size * math.gcd(u, d) // u) for size, u, d in zip(self.size, self.upsample, self.dilation)]

    @property
    def loaded_pad(self) -> int:
        """The most taps of a loaded filter that meet the padding at the near ends."""
        return max(min(taps - 1, -(-pad // d)) for taps, pad, d in zip(self.loaded_size, self.pad, self.dilation))

    def longest_kernel(self, target: Target) -> Pair:
        """The most taps along each axis that a convolution like this one can have in one piece."""
        most = (DEPTHWISE_KERNEL if self.is_depthwise else KERNEL).bound(target)
        rows, columns = (most * u // math.gcd(u, d) for u, d in zip(self.upsample, self.dilation))
        if self.is_depthwise and not self.is_transposed:
            rows = min(rows, DEPTHWISE_TAPS.bound(target) // min(columns, self.size[1]))
        return rows, columns

    @property
    def input_size(self) -> Pair:
        height, width, _ = self.inputs[0].shape
        return (height - 1) * self.upsample[0] + 1, (width - 1) * self.upsample[1] + 1

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.shape[2] and self.weights.shape[3] == 1

    @property
    def is_transposed(self) -> bool:
        return self.upsample != (1, 1)

    @property
    def is_pointwise(self) -> bool:
        return self.size == self.stride == self.upsample == (1, 1) and self.shape[:2] == self.input_size

    @property
    def is_pixelwise(self) -> bool:
        return self.is_pointwise and self.pad == (0, 0)

    @property
    def is_affine(self) -> bool:
        return self.is_depthwise and self.is_pointwise

    @property
    def is_convolution(self) -> bool:
        return not self.is_affine

    @property
    def carries_offsets(self) -> bool:
        return not self.activation

    @property
    def keeps_channels_apart(self) -> bool:
        return self.is_depthwise and self.groups == self.inputs[0].shape[2]

    @property
    def has_relu6(self) -> bool:
        return self.activation == Activation.RELU6

    @property
    def kind(self) -> str:
        return (
            "scale"
            if self.is_affine
            else "transposed " * self.is_transposed + "depthwise " * self.is_depthwise + "conv"
        )

    @property
    def multiplications(self) -> int:
        return self.shape[0] * self.shape[1] * self.weights.size // math.prod(self.upsample)

    @property
    def weight_count(self) -> int:
        return self.weights.size

    @property
    def starts(self) -> np.ndarray:
        """The first input channel of each filter."""
        return np.arange(self.shape[2]) // (self.shape[2] // self.groups) * self.weights.shape[3]

    def real_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        if self.weights.dtype != np.int8:
            return self.weights, self.bias
        return dequantize(self.weights, self.weight_fix), dequantize(self.bias, self.bias_fix)

    def spread(self, x: Any) -> Any:
        """The torch tensor `x` with the zeros of a transposed convolution put in."""
        if not self.is_transposed:
            return x
        spread = x.new_zeros((len(x), *self.input_size, x.shape[1])).permute(0, 3, 1, 2)
        spread[:, :, :: self.upsample[0], :: self.upsample[1]] = x
        return spread

    def spread_array(self, x: np.ndarray, dtype: Any) -> np.ndarray:
        if not self.is_transposed:
            return x.astype(dtype, copy=False)
        spread = np.zeros((*self.input_size, x.shape[2]), dtype)
        spread[:: self.upsample[0], :: self.upsample[1]] = x
        return spread

    def linear(self, *sources: Any) -> Any:
        weights, bias = (
            torch.from_numpy(np.require(value, requirements=["C", "W"])) for value in self.real_parameters()
        )
        x, padding = self.spread(sources[0]), self.pad
        if any(
            far not in range(near - step + 1, near + 1) for far, near, step in zip(self.overhang, self.pad, self.stride)
        ):
            x, padding = self.padded(x), (0, 0)
        y = functional.conv2d(x, weights.permute(0, 3, 1, 2), bias, self.stride, padding, self.dilation, self.groups)
        return y[:, :, : self.shape[0], : self.shape[1]]

    def activate(self, y: Any) -> Any:
        if self.activation == Activation.LEAKY:
            return functional.leaky_relu(y, LEAKY_SLOPE)
        if self.activation == Activation.RELU6:
            return y.relu().clamp(max=torch.tensor(6 * self.scales, dtype=y.dtype).view(-1, 1, 1))
        return y.relu() if self.activation == Activation.RELU else y

    def forward(self, *x: Any) -> Any:
        return self.activate(self.linear(x[0]))

    @property
    def shifts(self) -> Pair:
        """(shift_cut, shift_bias), as AMD's quantizers name them."""
        product = self.inputs[0].fix + self.weight_fix
        return product - self.fix, product - self.bias_fix

    def _bias_field(self) -> tuple[np.ndarray, int]:
        """The bias and its shift as the instruction holds them: added to twice the sum, and shifted by 0 to 20."""
        shift = self.shifts[1] + 1
        legal = min(max(shift, 0), _MAX_SHIFT_BIAS_FIELD)
        bias = self.bias.astype(np.int64)
        bias = bias >> min(-shift, 8) if shift < 0 else bias << min(shift - legal, 8)
        if bias.min() < -128 or bias.max() > 127:
            raise OffloadError(
                f"{self.name}: shift_bias {shift - 1} is over {_MAX_SHIFT_BIAS_FIELD - 1}. Quantize it again."
            )
        return bias.astype(np.int8), legal

    @cached_property
    def _matrices(self) -> np.ndarray:
        """The weights as [group, term, filter], in the narrowest float type in which every sum is exact."""
        matrices = self.weights.reshape(self.groups, self.shape[2] // self.groups, -1).astype(np.float32)
        exact = np.abs(matrices).sum(2).max() * 128 < _EXACT_IN_FLOAT32
        return (matrices if exact else matrices.astype(np.float64)).transpose(0, 2, 1)

    def _sums(self, x: np.ndarray) -> np.ndarray:
        matrices = self._matrices
        windows = self.windows(self.spread_array(x, matrices.dtype))
        if self.is_depthwise:
            return np.einsum("yxhwc,hwc->yxc", windows, np.ascontiguousarray(matrices.T).reshape(*self.size, -1))
        sums = np.empty(self.shape, matrices.dtype)
        rows = max(1, _PATCH_ELEMENTS // windows[0].size)
        for top in range(0, self.shape[0], rows):
            part = windows[top : top + rows]
            patches = np.moveaxis(part.reshape(*part.shape[:4], self.groups, -1), 4, 0)
            products = np.ascontiguousarray(patches).reshape(self.groups, -1, matrices.shape[1]) @ matrices
            sums[top : top + rows] = products.transpose(1, 0, 2).reshape(-1, *self.shape[1:])
        return sums

    def reference(self, *x: np.ndarray) -> np.ndarray:
        cut = self.shifts[0]
        bias, bias_shift = self._bias_field()
        # A result that does not saturate has 8 bits before the point and cut + 1 after, and float32 holds 24.
        narrow = cut <= 14 and bias_shift <= cut + 12 and self.activation != Activation.LEAKY
        y = self._sums(x[0]) if narrow else self._sums(x[0]).astype(np.float64)
        y *= 2.0**-cut
        y += (bias * 2.0 ** (bias_shift - 1 - cut)).astype(y.dtype)
        if self.activation == Activation.LEAKY:
            np.maximum(y, y * LEAKY_SLOPE, out=y)
        y += 0.5
        low = 0 if self.activation in (Activation.RELU, Activation.RELU6) else -128
        high = 96 if self._hardware_activation == Activation.RELU6 else 127
        return np.floor(np.clip(y, low, high, out=y), out=y).astype(np.int8)

    def to_relax(self, *x: Any) -> Any:
        weights, bias = self.real_parameters()
        padding = (*self.pad, *self.far_pad)
        if self.is_affine:
            y = relax.op.multiply(x[0], relax.const(weights.ravel()))
        elif self.is_transposed:
            y = self._transposed_to_relax(x[0], weights)
        else:
            kernel = relax.const(np.ascontiguousarray(weights))
            y = relax.op.nn.conv2d(x[0], kernel, self.stride, padding, self.dilation, self.groups, "NHWC", "OHWI")
            if any(
                over <= -step for over, step in zip(self.overhang, self.stride)
            ):  # it stops short of the input's end
                y = relax.op.strided_slice(y, [1, 2], [0, 0], list(self.shape[:2]))
        y = relax.op.add(y, relax.const(bias))
        if self.activation == Activation.LEAKY:
            return relax.op.nn.leakyrelu(y, LEAKY_SLOPE)
        if self.activation == Activation.RELU6:
            return relax.op.clip(y, 0.0, 6.0)
        return relax.op.nn.relu(y) if self.activation == Activation.RELU else y

    def _transposed_to_relax(self, x: Any, weights: np.ndarray) -> Any:
        """TVM lowers transposed convolutions only in NCHW and without dilation, so spell out the zeros."""
        (height, width, channels), (rows, columns) = self.inputs[0].shape, self.upsample
        x = relax.op.reshape(x, (height, 1, width, 1, channels))
        x = relax.op.nn.pad(x, [0, 0, 0, rows - 1, 0, 0, 0, columns - 1, 0, 0])
        x = relax.op.reshape(x, (1, height * rows, width * columns, channels))
        x = relax.op.strided_slice(x, [1, 2], [0, 0], list(self.input_size))
        kernel = relax.const(np.ascontiguousarray(weights))
        y = relax.op.nn.conv2d(x, kernel, 1, (*self.pad, *self.far_pad), self.dilation, self.groups, "NHWC", "OHWI")
        return relax.op.strided_slice(y, [1, 2], [0, 0], list(self.shape[:2]))

    def _xir_form(self, suffix: str, **extra: object) -> XirForm:
        attrs: dict[str, Any] = self.window_attributes() | {"dilation": list(self.dilation[::-1]), "group": self.groups}
        if self.is_transposed:  # XIR counts what is cropped, not what is padded
            height, width = ((size - 1) * step for size, step in zip(self.size, self.dilation))
            attrs["pad"] = [reach - pad for reach, pad in zip((width, width, height, height), attrs["pad"])]
            attrs["stride"] = list(self.upsample[::-1])
        kind = "transposed-" * self.is_transposed + "depthwise-" * self.is_depthwise + "conv2d" + suffix
        weights = self.weights.swapaxes(0, 3) if self.is_depthwise else self.weights
        parameters = ("weights", weights, self.weight_fix), ("bias", self.bias, self.bias_fix)
        return XirForm(kind, attrs | extra, parameters, self.activation)

    def compiled_form(self) -> XirForm:
        return self._xir_form("-fix")

    def quantized_form(self) -> XirForm:
        return self._xir_form("", bias_term=True, in_dim=self.inputs[0].shape[2], out_dim=self.shape[2])

    def rescaled(self, before: Sequence[np.ndarray], after: np.ndarray) -> Layer:
        factors = after.reshape(self.groups, -1, 1) / before[0].reshape(self.groups, 1, -1)
        weights = self.weights * factors.reshape(len(after), 1, 1, -1).astype(np.float32)
        return replace(self, weights=weights, bias=(self.bias * after).astype(np.float32))

    def with_repeated_channels(self, counts: np.ndarray) -> Layer:
        weights, bias = (np.repeat(values, counts, 0) for values in (self.weights, self.bias))
        groups = len(bias) if self.is_depthwise else self.groups
        return Layer.with_repeated_channels(replace(self, weights=weights, bias=bias, groups=groups), counts)

    def channel_links(self) -> list[ChannelLink]:
        return []  # the weights absorb any scale

    @property
    def lowest_fix(self) -> int:
        return RELU6_FIX if self.activation == Activation.RELU6 else super().lowest_fix

    @cached_property
    def finest_parameter_fixes(self) -> Pair:
        """Of the float weights and bias."""
        return widest_fix(float(np.abs(self.weights).max())), widest_fix(float(np.abs(self.bias).max()))

    @property
    def finest_fix(self) -> int:
        """Of its output, so that shift_cut is not below 0."""
        weight_fix, bias_fix = self.finest_parameter_fixes
        return min(self.inputs[0].fix + weight_fix, bias_fix + MAX_SHIFT_BIAS)

    def settle_fix(self) -> None:
        self.cap_fix(self.finest_fix)

    @property
    def _hardware_activation(self) -> Activation:
        """Above fix point 4, int8 saturates below 6, and the hardware's clamp at 96 would be too low."""
        return Activation.RELU if self.activation == Activation.RELU6 and self.fix > RELU6_FIX else self.activation

    def _phases(self, axis: int) -> list[tuple[range, range, int, int]]:
        """Outputs `upsample` apart meet real inputs with the same taps: (outputs, taps, pad, dilation) for each set."""
        spread, dilation = self.upsample[axis], self.dilation[axis]
        common = math.gcd(spread, dilation)
        phases = []
        for first in range(min(spread, self.shape[axis])):
            offset = first - self.pad[axis]
            tap = next((t for t in range(self.size[axis]) if (offset + t * dilation) % spread == 0), self.size[axis])
            taps = range(tap, self.size[axis], spread // common)
            phases.append(
                (
                    range(first, self.shape[axis], spread),
                    taps,
                    -((offset + tap * dilation) // spread),
                    dilation // common,
                )
            )
        return phases

    def lower(self, builder: Builder) -> None:
        cut = self.shifts[0]
        if cut < 0:
            raise OffloadError(
                f"{self.name}: shift_cut {cut} is below 0, which no instruction can hold. Quantize it again."
            )
        bias, bias_shift = self._bias_field()
        filters = Filters(self.weights, bias, self.starts, cut, bias_shift, self._hardware_activation)
        for rows, columns in itertools.product(self._phases(0), self._phases(1)):
            outputs, taps = (rows[0], columns[0]), (rows[1], columns[1])
            pad, dilation = (rows[2], columns[2]), (rows[3], columns[3])
            source, output = builder.home(self.inputs[0]), builder.home(self).pick(*outputs)
            if not all(taps):  # a kernel smaller than its stride leaves outputs that are only the bias
                source, taps, pad = View.zeros((*output.shape[:2], source.shape[2])), (range(1), range(1)), (0, 0)
            part = filters.part(None, *taps)
            size = part.weights.shape[1:3]
            builder.emit(
                Window(
                    inputs=[source],
                    output=output,
                    filters=part,
                    size=size,
                    stride=self.stride,
                    pad=pad,
                    dilation=dilation,
                )
            )

    def check_limits(self, target: Target) -> None:
        taps = self.loaded_size
        strides = [stride for stride, size in zip(self.stride, self.shape) if size > 1] or [1]
        if self.is_depthwise:
            DEPTHWISE_KERNEL.check(max(taps), target)
            DEPTHWISE_STRIDE.check(max(strides), target)
            DEPTHWISE_TAPS.check(math.prod(taps), target)
            DEPTHWISE_PAD.check(self.loaded_pad, target)
        else:
            (TRANSPOSED_KERNEL if self.is_transposed else KERNEL).check(max(taps), target)
            STRIDE.check(max(strides), target)

    def check_amd_limits(self, target: Target) -> None:
        reach = [(size - 1) * step for size, step in zip(self.size, self.dilation)]
        within = all(pad <= most for pad, most in zip(self.pad + self.far_pad, reach * 2))
        require(within, "AMD's compiler takes no padding past the kernel, nor output_padding", USE_NATIVE)
        even = not self.is_depthwise or len(set(self.dilation)) == 1
        require(even, "AMD's compiler needs one dilation on both axes of a depthwise conv", USE_NATIVE)
        channels, most = self.shape[2], target.max_channels
        require(not self.is_depthwise or channels <= most, f"{channels} channels is over {most}", USE_NATIVE)

    def check_shifts(self) -> None:
        cut, bias = self.shifts
        require(cut <= 40 and bias < _MAX_SHIFT_BIAS_FIELD, f"its shifts {self.shifts} do not fit an instruction", KEEP)

    def can_fuse(self, activation: Activation, target: Target) -> bool:
        """Whether an engine that can run this convolution has the activation."""
        on_conv = (
            target.conv_leaky and max(self.size) <= KERNEL.bound(target) and max(self.stride) <= STRIDE.bound(target)
        )
        return activation != Activation.LEAKY or on_conv or (self.is_depthwise and target.alu_leaky)

    def dense_weights(self) -> np.ndarray:
        """The weights of the same convolution without groups."""
        if self.groups == 1:
            return self.weights
        dense = np.zeros((*self.weights.shape[:3], self.inputs[0].shape[2]), self.weights.dtype)
        for row, start, weights in zip(dense, self.starts, self.weights):
            row[..., start : start + weights.shape[2]] = weights
        return dense


def unit_conv(conv: Conv) -> Conv:
    """Quantize a convolution whose float weights are exact in int8."""
    weights, bias = quantize_weights(conv.weights, _UNIT_FIX), np.zeros(conv.shape[2], np.int8)
    return replace(conv, weights=weights, bias=bias, weight_fix=_UNIT_FIX, bias_fix=conv.inputs[0].fix + _UNIT_FIX)


def site_conv(site: Site, source: Layer, weights: np.ndarray, weight_fix: int, **geometry: Any) -> Conv:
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


@reads("conv2d", "depthwise-conv2d", "transposed-conv2d", "transposed-depthwise-conv2d")
def _read_conv(site: Site) -> Layer:
    source, (weights, fix) = site.image, site.required_parameter(site.op.args["weights"][0])
    if "depthwise" in site.op.type:  # [multiplier, row, column, channel]
        weights = weights.transpose(3, 0, 1, 2).reshape(-1, *weights.shape[1:3], 1)
    stride, dilation = height_first(site.attrs["stride"]), height_first(site.attrs.get("dilation", (1, 1)))
    reach = [(size - 1) * step for size, step in zip(weights.shape[1:3], dilation)]
    geometry: dict[str, Any] = {"groups": source.shape[2] // weights.shape[3], "dilation": dilation}
    if site.op.type.startswith("transposed"):
        crop = site.near_pad(site.shape[:2], reach, stride, source.shape)
        return site_conv(
            site, source, weights, fix, upsample=stride, pad=(reach[0] - crop[0], reach[1] - crop[1]), **geometry
        )
    pad = site.near_pad(source.shape[:2], reach, stride, site.shape)
    return site_conv(site, source, weights, fix, stride=stride, pad=pad, **geometry)
