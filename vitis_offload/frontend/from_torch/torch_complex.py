"""PyTorch's complex tensors, each as two real ones, and the Fourier transforms that make them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from tvm import relax

from vitis_offload.frontend.from_torch.torch_node import Call, known
from vitis_offload.frontend.lowering.converters import Converters
from vitis_offload.frontend.lowering.expressions import (
    Refused,
    cast,
    constant,
    dims,
    emit,
    like,
    padded,
    scaled,
    stacked,
    taken,
)
from vitis_offload.frontend.lowering.fourier import from_half_spectrum, transformed

CONVERTERS = Converters()
converts = CONVERTERS.register
# These do the same to both parts, so their converters for real tensors serve.
PART_BY_PART = frozenset(
    """alias cat clone constant_pad_nd copy cumsum diagonal expand flip full_like gather getitem index index_put
    index_select mean neg permute repeat select select_scatter slice slice_scatter split_with_sizes squeeze sum unfold
    unsqueeze view where""".split()  # noqa: SIM905
)


@dataclass
class Complex:
    real: Any
    imag: Any

    def __post_init__(self) -> None:
        self.real, self.imag = emit(self.real), emit(self.imag)

    @property
    def parts(self) -> list[Any]:
        return [self.real, self.imag]

    @property
    def power(self) -> Any:
        return emit(self.real * self.real + self.imag * self.imag)

    def times(self, other: Any, product: Any = relax.op.multiply) -> Complex:
        if not isinstance(other, Complex):
            return Complex(product(self.real, other), product(self.imag, other))
        real = emit(product(self.real, other.real)) - emit(product(self.imag, other.imag))
        return Complex(real, emit(product(self.real, other.imag)) + emit(product(self.imag, other.real)))


def touches_complex(node: Any) -> bool:
    values = pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    return any(torch.is_tensor(value) and value.is_complex() for value in values)


def part_of(x: Any, index: int) -> Any:
    """The real or the imaginary part of any argument. Indices and conditions serve both."""
    if isinstance(x, list):
        return [part_of(item, index) for item in x]
    if isinstance(x, Complex):
        return x.parts[index]
    return like(np.zeros(dims(x)), x) if index and str(x.ty.dtype).startswith("float") else x


def _operand(call: Call, x: Any) -> Any:
    """In the result's precision. A real one stays real, which saves work."""
    if isinstance(x, complex):
        return Complex(constant(x.real, call.dtype), constant(x.imag, call.dtype))
    if isinstance(x, Complex):
        return Complex(*(cast(part, call.dtype) for part in x.parts))
    return cast(x, call.dtype) if isinstance(x, relax.Expr) else constant(x, call.dtype)


def _whole(call: Call, x: Any) -> Complex:
    x = _operand(call, x)
    return Complex(part_of(x, 0), part_of(x, 1))


@converts("complex")
def _from_parts(call: Call, real: Any, imag: Any) -> Any:
    return Complex(*(x if dims(x) == call.shape else relax.op.broadcast_to(x, call.shape) for x in (real, imag)))


@converts("polar")
def _polar(call: Call, length: Any, angle: Any) -> Any:
    return Complex(length * relax.op.cos(angle), length * relax.op.sin(angle))


@converts("view_as_complex")
def _from_pairs(call: Call, x: Any) -> Any:
    return Complex(*(taken(x, part, len(call.shape)) for part in range(2)))


@converts("view_as_real")
def _to_pairs(call: Call, z: Complex) -> Any:
    return stacked(z.parts)


@converts("_to_copy")
def _to_type(call: Call, x: Any, *_: Any) -> Any:
    if call.dtype == "bool":
        raise Refused("it asks whether a complex value is zero. Compare its abs() instead")
    return _whole(call, x) if call.result.is_complex() else cast(x.real, call.dtype)


@converts("_conj", "conj_physical", "_conj_physical")
def _conjugate(call: Call, z: Complex) -> Any:
    return Complex(z.real, -z.imag)


@converts("abs")
def _magnitude(call: Call, z: Complex) -> Any:
    return emit(relax.op.sqrt(z.power))


@converts("angle")
def _angle(call: Call, z: Complex) -> Any:
    return emit(relax.op.atan2(z.imag, z.real))


@converts("exp")
def _exp(call: Call, z: Complex) -> Any:
    return _polar(call, emit(relax.op.exp(z.real)), z.imag)


@converts("add", "sub")
def _add(call: Call, x: Any, y: Any, alpha: Any = 1) -> Any:
    x, y = _whole(call, x), _whole(call, y)
    y = y if alpha == 1 else y.times(_operand(call, alpha))
    return Complex(*map(relax.op.add if call.op == "add" else relax.op.subtract, x.parts, y.parts))


@converts("mul")
def _multiply(call: Call, x: Any, y: Any) -> Any:
    x, y = _operand(call, x), _operand(call, y)
    return x.times(y) if isinstance(x, Complex) else y.times(x)


@converts("mm", "bmm")
def _matmul(call: Call, x: Complex, y: Complex) -> Any:
    return x.times(y, relax.op.matmul)


@converts("div.Tensor", "div.Scalar")
def _divide(call: Call, x: Any, y: Any) -> Any:
    x, y = _operand(call, x), _operand(call, y)
    if isinstance(y, Complex):
        x, y = _conjugate(call, y).times(x), y.power
    return x.times(y, relax.op.divide)


@converts("pow.Tensor_Scalar")
def _power(call: Call, z: Complex, exponent: Any) -> Any:
    if exponent == 2:
        return z.times(z)
    if isinstance(exponent, complex):
        raise Refused("its exponent is complex")
    length = emit(relax.op.power(z.power, like(exponent / 2, z.real)))
    return _polar(call, length, scaled(_angle(call, z), exponent))


def _gain(length: int, normalization: int) -> float:
    """PyTorch counts none, by the root of the length, and by the length."""
    return length ** (-normalization / 2)


@converts("_fft_c2c")
def _transform(call: Call, z: Complex, axes: Sequence[int], normalization: int, forward: bool) -> Any:
    for axis in axes:
        length = dims(z.real)[axis]
        z = Complex(*transformed(z.parts, axis, length, length, not forward, _gain(length, normalization)))
    return z


@converts("_fft_r2c")
def _real_transform(call: Call, x: Any, axes: Sequence[int], normalization: int, _: bool) -> Any:
    *others, last = axes
    length = dims(x)[last]
    z = Complex(*transformed([x], last, length, call.shape[last], False, _gain(length, normalization)))
    return _transform(call, z, others, normalization, True)


@converts("_fft_c2r")
def _real_inverse(call: Call, z: Complex, axes: Sequence[int], normalization: int, length: int) -> Any:
    z = _transform(call, z, axes[:-1], normalization, False)
    return from_half_spectrum(z.parts, axes[-1], length, _gain(length, normalization))


@converts("istft")
def _overlap_and_add(call: Call, z: Complex, length: int, hop: Any, span: Any, window: Any, *options: Any) -> Any:
    """Each sample gathers its share of the few frames that cover it."""
    centred, normalized, _, _, gives_complex = options
    taper = np.ones(span or length) if window is None or isinstance(window, Complex) else known(window)
    if gives_complex or taper is None:
        raise Refused("its result is complex" if gives_complex else "its window depends on the data")
    hop, spare, frames = hop or length // 4, length - len(taper), dims(z.real)[-1]
    taper = np.pad(taper, (spare // 2, spare - spare // 2))
    pieces = from_half_spectrum(z.parts, -2, length, _gain(length, 1 if normalized else 2))
    times = np.arange(length // 2 * centred, length + hop * (frames - 1))[: call.shape[-1]]
    frame = times // hop - np.arange(math.ceil(length / hop))[:, None]
    at = times - frame * hop
    covers = (frame >= 0) & (frame < frames) & (at < length)
    shares = taper[at * covers] * covers
    flat = emit(relax.op.reshape(pieces, (*call.shape[:-1], length * frames)))
    gathered = taken(flat, (at * frames + frame) * covers, len(call.shape) - 1)
    y = emit(relax.op.sum(gathered * like(shares / np.square(shares).sum(0), flat), -2))
    return padded(y, [*[(0, 0)] * (len(call.shape) - 1), (0, call.shape[-1] - len(times))])
