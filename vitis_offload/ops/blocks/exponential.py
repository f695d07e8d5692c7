"""The weights of a softmax in int8, from logits that have had their row's maximum subtracted.

One int8 would round most of a long row's weights to 0, so they are a pair: the small ones saturate, and the large ones
hold what that cut off. The row's sum is divided out twice. Its logarithm is first subtracted from the logits, roughly,
which keeps what follows in range; what is left of it is divided out at the very end.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.graph.layer import Layer
from vitis_offload.ops.arithmetic.elementwise import added
from vitis_offload.ops.blocks.totals import LANES, Total
from vitis_offload.ops.curves.ramps import Line

WEIGHT_FIX, FACTOR_FIX = 7, 6
REACH, MARGIN = 10.5, 1.5  # of the logits, below and above the row's maximum
_ROUGH_RAMPS, _RAMPS = 2, 4
_ROUGH_SUM = 0.87  # a little below 1, so that a rough sum's error does not saturate the weighted sum
_LEAST_SUM, _MOST_SUM = 0.5, 2.0
_KEYS_PER_LANE, _SHORT_ROW = 16, 512


class Logits(NamedTuple):
    """Level q stands for the weight exp((q - top) * step)."""

    layer: Layer
    step: float
    top: int


@lru_cache(maxsize=256)
def _hinges(step: float, top: int, gain: int, cut_off: float, count: int) -> list[tuple[float, float]]:
    """(slope, offset) of the ramps whose saturating sum is gain * weight - cut_off."""
    levels = np.arange(-128, 128)
    weights = gain * np.exp(np.minimum((levels - top) * step, MARGIN))
    wanted, care = np.clip(weights - cut_off, 0, 127), (weights + 4) ** -0.75 * (weights - cut_off < 127)
    fits = []
    for first in np.geomspace(0.3, 8, 12) if not cut_off else cut_off * np.linspace(0.9, 1.3, 12):
        knots = np.linspace(first**0.2, (127 + cut_off) ** 0.2, count + 1)[:-1] ** 5
        starts = top + np.log(knots / gain) / step
        basis = np.maximum(0, levels[:, None] - starts)
        slopes = np.maximum(np.linalg.lstsq(basis * care[:, None], wanted * care, rcond=None)[0], 0)
        fits.append((np.square((basis @ slopes - wanted) * care).sum(), list(zip(slopes, -slopes * starts))))
    return min(fits)[1]


def _pair(logits: Logits, ramps: int) -> list[Layer]:
    keys = logits.layer.shape[2]
    bits, pair = min(6, 4 + max(0, math.ceil(math.log2(keys / _SHORT_ROW)))), []
    for fix, cut_off in ((WEIGHT_FIX + bits, 0), (WEIGHT_FIX, 127 / 2**bits)):
        lines = (Line(*(np.full(keys, x) for x in line)) for line in _hinges(*logits[1:], 2**fix, cut_off, ramps))
        pair.append(added(*(line.layer(logits.layer, fix, Activation.RELU) for line in lines)))
    return pair


def _row_sums(pair: list[Layer], most: float, lanes: int = LANES) -> Total:
    small, large = (Total.of(x, np.full((1, 1, 1, x.shape[2]), 2.0**-x.fix / most), lanes) for x in pair)
    return small.plus(large)


def softmax_weights(logits: Logits, least_peak: float, channels: int) -> tuple[list[Layer], Layer]:
    """The pair, and on so many channels the factor that makes each row's sum 1.

    The largest weight of a row must lie between `least_peak` and 1.
    """
    x, step, _ = logits
    keys = x.shape[2]
    rough = _row_sums(_pair(logits, _ROUGH_RAMPS), keys, LANES * -(-keys // (LANES * _KEYS_PER_LANE)))
    down = rough.function(
        lambda total: np.tile(np.log(_ROUGH_SUM / (total * keys)) / step, keys), least_peak / keys, x.fix, False
    )
    pair = _pair(logits._replace(layer=added(x, down)), _RAMPS)
    factor = _row_sums(pair, _MOST_SUM).function(
        lambda total: np.tile(2**FACTOR_FIX / (total * _MOST_SUM), channels), _LEAST_SUM / _MOST_SUM, FACTOR_FIX
    )
    return pair, factor
