"""The discrete Fourier transform along one axis, of any length, as Stockham's fast algorithm.

rewrite/spectra.py makes it a layer with fixed weights where the DPU can take it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from vitis_offload.frontend.lowering.expressions import cast, constant, dims, dtype, sliced
from vitis_offload.frontend.lowering.loops import counting, lanes, looped, scratch
from vitis_offload.graph.source import Work

_LINES = 8  # that are transformed together, one in each lane
_NEON_LANES = 4


def _radices(length: int) -> list[int]:
    found, factor = list[int](), 2
    while length % 4 == 0:
        found, length = [*found, 4], length // 4
    while length > 1:
        while length % factor == 0:
            found, length = [*found, factor], length // factor
        factor += 1
    return found


def _stage(old: Any, new: Any, turns: Any, done: int, radix: int, left: int, width: int) -> None:
    """From `radix * left` interleaved transforms of length `done` to `left` that are `radix` times as long."""
    with counting(done * radix) as k, counting(left) as s:
        real, imaginary = scratch(width, scope="local"), scratch(width, scope="local")
        with lanes(width) as j:
            real[j] = imaginary[j] = 0.0
        with counting(radix) as q:
            at, turn = T.bind((k % done * radix + q) * left + s), T.bind(k * q % (done * radix) * left)
            with lanes(width) as j:
                real[j] = real[j] + old[0, at, j] * turns[0, turn] - old[1, at, j] * turns[1, turn]
                imaginary[j] = imaginary[j] + old[0, at, j] * turns[1, turn] + old[1, at, j] * turns[0, turn]
        with lanes(width) as j:
            new[0, k * left + s, j], new[1, k * left + s, j] = real[j], imaginary[j]


def transformed(
    parts: Sequence[Any], axis: int, length: int, kept: int, inverse: bool, gains: Any = 1.0, gives: int = 2
) -> list[Any]:
    """The first `kept` bins, as their real and imaginary parts; with `gives` 1, the real ones alone.

    `parts` are the input's, which is cut or filled with zeros to `length`, and multiplied by `gains`.
    """
    kind, axis = dtype(parts[0]), axis % len(dims(parts[0]))
    parts = [cast(sliced(x, axis, slice(length)), "float32") for x in parts]
    shape, radices = dims(parts[0]), _radices(length)
    given, inner, lines = shape[axis], math.prod(shape[axis + 1 :]), math.prod(shape) // shape[axis]
    width = min(_LINES, 1 << (lines - 1).bit_length())
    blocks = -(-lines // width)

    def write(*buffers: Any) -> None:
        *inputs, factors, turns, output = buffers
        old, new = scratch(2, length, width), scratch(2, length, width)
        with counting(blocks) as block:

            def place(j: Any, size: int, at: Any) -> Any:
                line = tirx.min(block * width + j, lines - 1)  # spare lanes repeat the last line
                return (line // inner * size + at) * inner + line % inner

            with counting(2) as part, counting(length) as t, lanes(width) as j:
                old[part, t, j] = 0.0
            for part, x in enumerate(inputs):
                with counting(width) as j, counting(given) as t:
                    old[part, t, j] = x[place(j, given, t)] * factors[t]
            for index, radix in enumerate(radices):
                _stage(old, new, turns, math.prod(radices[:index]), radix, math.prod(radices[index + 1 :]), width)
                old, new = new, old
            with counting(width) as j, counting(gives) as part, counting(kept) as k:
                output[place(j, gives * kept, part * kept + k)] = old[part, k, j]

    angles = (2 if inverse else -2) * np.pi * np.arange(length) / length
    # Rounded, so that the sine of half a turn is 0, and a bin that must be real is.
    tables = np.broadcast_to(gains, given), np.round([np.cos(angles), np.sin(angles)], 12)
    multiplied = 4 * sum(radices) * length * blocks * max(width, _NEON_LANES)
    (both,) = looped(
        "ifft" if inverse else "fft",
        write,
        [*parts, *(constant(table, "float32") for table in tables)],
        [(*shape[:axis], gives * kept, *shape[axis + 1 :])],
        Work(lines * (len(parts) * given + gives * kept), multiplied),
        axis=axis,
        bins=kept,
    )
    return [cast(sliced(both, axis, slice(part * kept, (part + 1) * kept)), kind) for part in range(gives)]


def from_half_spectrum(parts: Sequence[Any], axis: int, length: int, gain: float) -> Any:
    """The inverse of a real signal's transform. Each bin that has a mirror image counts for that too."""
    parts = [sliced(x, axis, slice(length // 2 + 1)) for x in parts]
    counts = np.where(2 * np.arange(dims(parts[0])[axis]) % length, 2, 1)
    return transformed(parts, axis, length, length, True, gain * counts, gives=1)[0]
