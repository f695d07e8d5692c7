"""Divides a map by its root mean square: each pixel by that of its channels, or each group of channels by its own.

In int8 that is a square, a sum, 1 / sqrt(x) and a multiplication. One int8 factor serves sizes about four times apart,
so where they differ more, a rough stage goes first.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import ChannelLink, Layer
from vitis_offload.ops.arithmetic.elementwise import Add, Mul, added
from vitis_offload.ops.arithmetic.pool import Pool
from vitis_offload.ops.base.composite import Composite
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import Limit
from vitis_offload.ops.blocks.totals import LANES, Total, shared_out, step_conv, thresholds

CHANNELS = Limit("norm", "channel count", lambda target: target.max_channels, "Use fewer channels.")
FULL_SQUARE = 7  # the shift at which no square saturates
_ROUGH_GAIN = 0.85  # below 1, so that a rough factor's error does not saturate
_CELLS, _LONGEST_POOL = 2, 32  # along an axis: what a convolution sums, and what one pool does
_MOST_SHIFT = 15
_NO_EPSILON, _SPAN_AFTER_ROUGH = 1e-13, 16
_MOST_EXCESS = 254  # steps, summed over a pixel


class Stage(NamedTuple):
    """Variances are those of the stage's input, in its own units."""

    low: np.ndarray  # for each group, the variances that the factor follows
    high: np.ndarray
    square_shift: int = FULL_SQUARE
    pool_bits: int = 0  # that a mean of squares gains over the squares
    mean_peak: float = 1.0  # the largest mean
    factor_bits: int = 0  # that the factor gains by saturating
    gain: float = 1.0  # makes up for what rounding the squares loses


class Scaled(NamedTuple):
    """An int8 layer, and what one step of each of its channels stands for."""

    layer: Layer
    unit: np.ndarray
    factor: Scaled | None = None  # what an earlier stage has multiplied it by


def _square(x: Layer, shift: int) -> Layer:
    return Mul(inputs=[x, x], shape=x.shape, fix=2 * x.fix - shift)


def _tamed(bulk: Layer, excess: Layer, spread: float) -> Layer:
    """A pair as one tensor: a pixel that has an excess is scaled down until it fits, which a norm cannot see."""
    channels, ratio = bulk.shape[2], 2.0 ** (bulk.fix - excess.fix)
    weights = np.full((1, 1, 1, channels), 1 / (_MOST_EXCESS * spread))
    above = Add(inputs=[excess], shape=excess.shape, fix=excess.fix, relu=True)
    size = Total.of(above, 2 * weights).plus(Total.of(excess, -weights))

    def steps(totals: np.ndarray) -> np.ndarray:
        return np.tile(np.maximum(150 / (1 + 1.3 * totals * _MOST_EXCESS * ratio / 127), 1.4), channels)

    factor = size.function(steps, 0.25 / _MOST_EXCESS, 7)
    return added(*(Mul(inputs=[half, factor], shape=bulk.shape, fix=bulk.fix) for half in (bulk, excess)))


def pooled_squares(x: Layer, stage: Stage) -> tuple[Layer, float]:
    """Sums of squares on a few cells, and what one step of those is in squared steps of `x`."""
    y, bits, unit = _square(x, stage.square_shift), stage.pool_bits, 2.0**stage.square_shift
    while max(y.shape[:2]) > _CELLS:
        rows, columns = (min(_LONGEST_POOL, -(-size // _CELLS)) for size in y.shape[:2])
        shape = (-(-y.shape[0] // rows), -(-y.shape[1] // columns), y.shape[2])
        shift = max(0, (rows * columns - 1).bit_length() - bits)
        window = rows, columns
        y = Pool(inputs=[y], shape=shape, window=window, stride=window, divisor=2**shift, factor=(1, shift), fix=y.fix)
        bits, unit = 0, unit * 2**shift
    return y, unit


@dataclass(eq=False, repr=False, kw_only=True)
class Norm(Composite):
    """x / sqrt(mean square + epsilon). A second input, which only the quantizer gives it, is the excess of a pair."""

    absorbs_scales = True

    epsilon: float = 1e-5
    groups: int = 0  # of channels, each over all pixels; 0 for each pixel on its own
    about_mean: bool = False  # it divides by the deviation, but leaves the mean in
    stages: tuple[Stage, ...] = ()
    excess_spread: float = 1.0  # a pixel's excess summed over its channels, over that of the largest

    def _by_group(self, x: Any) -> Any:
        """From [sample, channel, row, column], with what is summed on axis 2."""
        return x.reshape(len(x), self.groups, -1) if self.groups else x[:, None]

    def forward(self, *x: Any) -> Any:
        source = self.inputs[0]
        whole = sum(x[1:], x[0])
        real = whole if source.scale is None else whole / whole.new_tensor(source.scale).view(-1, 1, 1)
        sets = self._by_group(real)
        spread = sets - sets.mean(2, keepdim=True) if self.about_mean else sets
        y = (sets * (spread.square().mean(2, keepdim=True) + self.epsilon).rsqrt()).reshape(real.shape)
        return y if self.scale is None else y * y.new_tensor(self.scale).view(-1, 1, 1)

    def to_relax(self, *x: Any) -> Any:
        (height, width, channels), axes = self.shape, [0, 2] if self.groups else [2]
        groups = self.groups or 1
        sets = relax.op.reshape(x[0], (height * width, groups, channels // groups))
        power = (
            relax.op.variance(sets, axes, True) if self.about_mean else relax.op.mean(relax.op.square(sets), axes, True)
        )
        factor = relax.op.rsqrt(relax.op.add(power, relax.const(self.epsilon, "float32")))
        return relax.op.reshape(relax.op.multiply(sets, factor), (1, *self.shape))

    @property
    def is_pixelwise(self) -> bool:
        return not self.groups

    def check_limits(self, target: Target) -> None:
        CHANNELS.check(self.shape[2], target)

    def channel_links(self) -> list[ChannelLink]:
        """A pixel's factor is one int8 for all of its channels. Groups have a factor each, which undoes any scale."""
        return [] if self.groups else self.straight_links()

    def _grouped(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.groups or 1, -1)

    def _less_squared_mean(self, x: Scaled, stage: Stage) -> Total:
        step = stage.mean_peak / 127
        weights = shared_out(x.unit * LANES / (len(x.unit) * step), LANES)[:, None, None]
        means = step_conv(x.layer, weights, thresholds(LANES))
        unit = step**2 * 2**FULL_SQUARE / LANES
        return Total.of(_square(means, FULL_SQUARE), np.full((1, 1, 1, LANES), -unit / stage.high[0]))

    def _variance(self, x: Scaled, stage: Stage) -> Total:
        """Over the stage's highest. After a rough stage it includes epsilon, which that has scaled too."""
        height, width, _ = self.shape
        pooled = pooled_squares(x.layer, stage) if self.groups else None
        squares, unit = pooled or (_square(x.layer, stage.square_shift), 2.0**stage.square_shift)
        shares = self._grouped(x.unit**2) / stage.high[:, None]
        shares *= stage.gain * unit / (shares.shape[1] * (height * width if self.groups else 1))
        cells = squares.shape[:2] if self.groups else (1, 1)
        total = Total.of(squares, np.broadcast_to(shares[:, None, None], (len(shares), *cells, shares.shape[1])))
        if self.about_mean:
            total = total.plus(self._less_squared_mean(x, stage))
        if x.factor:
            shares = self._grouped(x.factor.unit**2) / stage.high[:, None] * self.epsilon * 2**FULL_SQUARE
            if shares.max() * 127 > 0.002:
                squares = _square(x.factor.layer, FULL_SQUARE)
                total = total.plus(Total.of(squares, shares[:, None, None] / shares.shape[1]))
        return total

    def stage(self, x: Scaled, stage: Stage, last: bool) -> Scaled:
        """A rough stage's factor is the same integer on all channels of a group, so that the next can undo it."""
        wanted = 2.0**-self.fix / self.scales
        gains = self._grouped(x.unit / wanted)  # from steps of the input to steps of the output, if the factor is 1
        gains = gains if last else np.broadcast_to(gains.max(1, keepdims=True), gains.shape)
        epsilon, size = 0.0 if x.factor else self.epsilon, 1.0 if last else _ROUGH_GAIN

        def factors(totals: np.ndarray) -> np.ndarray:
            variances = totals[..., None] * stage.high[:, None]
            return (size * gains / np.sqrt(variances + epsilon)).reshape(len(totals), -1)

        if x.factor and self.epsilon < _NO_EPSILON:  # all that is still far below the rest is 0, such as padding
            stage = stage._replace(low=np.maximum(stage.low, stage.high / _SPAN_AFTER_ROUGH))
        lows = np.sqrt(stage.low + epsilon)[:, None]
        shift = min(max(widest_fix(float((size * gains / lows).max())) + stage.factor_bits, 0), _MOST_SHIFT)
        fix = shift + self.fix - x.layer.fix
        factor = self._variance(x, stage).function(
            lambda totals: factors(totals) * 2**shift, float((stage.low / stage.high).min()), fix
        )
        y = Mul(inputs=[x.layer, factor], shape=self.shape, fix=self.fix)
        return Scaled(y, x.unit / gains.ravel(), Scaled(factor, 2.0**-shift / gains.ravel()))

    def entry(self) -> Scaled:
        source, *excess = self.inputs
        whole = _tamed(source, excess[0], self.excess_spread) if excess else source
        return Scaled(whole, 2.0**-source.fix / source.scales)

    def steps(self) -> Layer:
        x, ones = self.entry(), np.ones(self.groups or 1)
        stages = self.stages or (Stage(ones / 256, ones / 4),)
        for index, stage in enumerate(stages, 1):
            x = self.stage(x, stage, index == len(stages))
        return x.layer
