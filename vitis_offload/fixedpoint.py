"""The DPU's number format: an int8 `q` with fix point `f` stands for q / 2**f."""

from __future__ import annotations

import math

import numpy as np

LEAKY_SLOPE = 26 / 256
RELU6_FIX = 4  # the hardware clamps at the integer 96, which is 6.0 only here
LOWEST_FIX, HIGHEST_FIX = -40, 40


def shift_round(values: np.ndarray, shift: int) -> np.ndarray:
    """Divide integers by 2**shift as the DPU does: ties go up, and the result saturates to int8."""
    wide = values.astype(np.int64, copy=False)
    scaled = (wide + (1 << (shift - 1))) >> shift if shift > 0 else wide << -shift
    return np.minimum(np.maximum(scaled, -128), 127).astype(np.int8)  # quicker than np.clip on small arrays


def quantize(values: np.ndarray, fix: int) -> np.ndarray:
    """Round activations to int8, ties upwards."""
    return np.clip(np.floor(values * np.float32(2.0**fix) + np.float32(0.5)), -128, 127).astype(np.int8)


def quantize_weights(values: np.ndarray, fix: int) -> np.ndarray:
    """Round parameters to int8, ties away from zero."""
    scaled = values.astype(np.float64) * 2.0**fix
    return np.clip(np.trunc(scaled + np.copysign(0.5, scaled)), -128, 127).astype(np.int8)


def dequantize(values: np.ndarray, fix: int) -> np.ndarray:
    return values.astype(np.float32) * np.float32(2.0**-fix)


def widest_fix(peak: float) -> int:
    """The finest fix point that holds `peak` without saturating."""
    if peak <= 0:
        return HIGHEST_FIX
    return max(LOWEST_FIX, min(HIGHEST_FIX, math.floor(math.log2(127.5 / peak))))


def sqnr(expected: np.ndarray, actual: np.ndarray) -> float:
    """Signal to quantization noise, in dB."""
    wanted = np.asarray(expected, np.float64)
    return decibels(float(np.square(wanted).sum()), float(np.square(wanted - actual).sum()))


def decibels(signal: float, noise: float) -> float:
    """Kept within 200 dB either way, so that it is always a JSON number."""
    if noise == 0:
        return 200.0
    if signal == 0 or not math.isfinite(noise):
        return -200.0
    return max(-200.0, min(200.0, 10 * math.log10(signal / noise)))
