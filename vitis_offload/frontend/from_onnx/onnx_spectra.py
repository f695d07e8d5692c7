"""ONNX's Fourier transforms. A last axis holds each value's real part and, if it is 2 long, its imaginary one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax

from vitis_offload.frontend.from_onnx.onnx_node import Call, converts
from vitis_offload.frontend.lowering.expressions import dims, emit, reshaped, sliced, stacked, taken
from vitis_offload.frontend.lowering.fourier import from_half_spectrum, transformed

_AXIS_AS_AN_INPUT = 20  # from this opset on


def _parts(x: Any) -> Sequence[Any]:
    return [reshaped(sliced(x, -1, slice(part, part + 1)), dims(x)[:-1]) for part in range(dims(x)[-1])]


@converts("DFT")
def _dft(call: Call) -> Any:
    (axis,) = call.known(2, "axis", [call.attrs.get("axis", -2 if call.opset >= _AXIS_AS_AN_INPUT else 1)])
    axis, inverse, half = axis % len(dims(call[0])), bool(call.attrs.get("inverse")), call.attrs.get("onesided")
    size = dims(call[0])[axis]
    (length,) = call.known(1, "dft_length", [2 * (size - 1) if inverse and half else size])
    if inverse and half:
        return stacked([from_half_spectrum(_parts(call[0]), axis, length, 1 / length)])
    kept = length // 2 + 1 if half else length
    return stacked(transformed(_parts(call[0]), axis, length, kept, inverse, 1 / length if inverse else 1))


@converts("STFT")
def _stft(call: Call) -> Any:
    signal, window, (hop,) = call[0], call[2], call.known(1, "frame_step")
    (length,) = call.known(3, "frame_length", dims(window) if window is not None else dims(signal)[1:2])
    places = np.arange(0, dims(signal)[1] - length + 1, hop)[:, None] + np.arange(length)
    # PyTorch's exporters leave out the last axis of a real signal, and ONNX Runtime accepts that.
    frames = [taken(x, places, 1) for x in (_parts(signal) if len(dims(signal)) == 3 else [signal])]
    frames = frames if window is None else [emit(relax.op.multiply(x, window)) for x in frames]
    return stacked(transformed(frames, -1, length, length // 2 + 1 if call.attrs.get("onesided", 1) else length, False))
