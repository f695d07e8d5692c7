"""Offers of twins and of more ramps, wherever they are predicted to save the most noise."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from vitis_offload.dpu.boards import resolve_target
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Curve
from vitis_offload.quantize.fitting.ramp_fitting import Fit
from vitis_offload.quantize.measuring.sensitivity import Gains
from vitis_offload.quantize.remedies import twins
from vitis_offload.quantize.remedies.offers import (
    PASS_MULTIPLICATIONS,
    PRICED_ON,
    WORTH,
    Offer,
    all_or_the_better_half,
    coherence,
    is_promising,
    rounding_noise,
    together,
    work_of,
)
from vitis_offload.quantize.scaling.scales import ScaleClasses

_LINE = resolve_target(PRICED_ON).channels
_WORK_IN_A_LOT = 0.02  # a share of the subgraph's, which the planner's figures can tell from none
_MOST_ELEMENTS = 300_000_000  # of a widened tensor over all samples: the refit holds them, at 10 bytes each


def _in_lots(offers: Iterable[Offer]) -> Iterator[Offer]:
    """Small steps come several at a time: a plan takes seconds, and could not tell one of them from none.

    They build on each other, so they end at the first lot that is refused.
    """
    lot: list[Offer] = []
    for offer in offers:
        if lot and max(offer.work, sum(x.work for x in lot)) >= _WORK_IN_A_LOT:
            yield (offered := together(lot))
            if not offered.taken:
                return
            lot = []
        lot.append(offer)
    yield from [together(lot)] if lot else []


class Widenings:
    """Each sequence that it gives is of offers that build on each other."""

    def __init__(self, settled: LayerGraph, gains: Gains, samples: int) -> None:
        self.graph, self._whole, self._samples = settled, work_of(settled.layers), samples
        noises = {x: rounding_noise(x, gains) * coherence(x) for x in settled.layers}
        total = sum(noise.sum() for noise in noises.values())
        self._noises = {layer: noise / total for layer, noise in noises.items()}
        self._classes = ScaleClasses(settled, through_relu6=True)

    def of_twins(self, strand: list[Layer]) -> Iterator[Offer]:
        """To the end of the last line, whose idle lanes cost only their traffic, and then line by line.

        The first twins save the most, so if a whole line is too dear, half of it may not be.
        """
        now, pixels = strand[0].shape[2], max(x.shape[0] * x.shape[1] for x in strand)
        most = min(twins.most_channels(self.graph, strand), _MOST_ELEMENTS // (self._samples * pixels))
        widths = [now, *range((now // _LINE + 1) * _LINE, most + 1, _LINE)]
        lines = (self._twins(strand, *step) for step in itertools.pairwise(widths))
        for offer in _in_lots(itertools.takewhile(is_promising, lines)):
            yield offer
            width = int(offer.changes[strand[0].name].sum())
            if offer.taken:
                now = width
            elif width - now == _LINE:
                yield self._twins(strand, now, now + _LINE // 2)

    def _work(self, strand: list[Layer]) -> float:
        """What grows with its channels."""
        return work_of([*strand, *twins.readers(self.graph, strand)])

    def _twins(self, strand: list[Layer], before: int, after: int) -> Offer:
        """From so many channels to so many."""
        noises = np.sum([self._noises[x] * (self._classes.of[x] > 0) for x in strand], 0)
        old, new = (twins.shared_out(noises, channels) for channels in (before, after))
        each = self._work(strand) / len(noises) / self._whole
        work = each * (after - before) * (0.25 if before % _LINE else 1)
        return Offer("twins", float(noises @ (1 / old - 1 / new)), work, dict.fromkeys((x.name for x in strand), new))

    def of_stretches(self, stretches: list[list[Layer]]) -> Iterator[Offer]:
        """Each twice as wide. Behind its sums a transformer rounds its whole stream anew, several times a block."""
        singles = [
            Offer(
                "twins",
                sum(float(self._noises[x].sum()) for x in own) / 2,
                self._work(own) / self._whole,
                {x.name: np.full(x.shape[2], 2) for x in own},
                is_essential=True,
            )
            for own in stretches
            if 2 * own[0].shape[2] <= twins.most_channels(self.graph, own)
        ]
        return all_or_the_better_half(sorted(singles, key=lambda x: -x.saving / x.work))

    def of_ramps(self, ladders: dict[Curve, list[Fit]]) -> Iterator[Offer]:
        """The best first."""
        singles = []
        for curve, fits in ladders.items():
            for fewer, more in itertools.pairwise(fits):
                saving = 12 * float(self._noises[curve] @ (fewer.errors - more.errors))  # rounding's is 1/12
                work = (len(more.ramps.lines) - len(fewer.ramps.lines)) * PASS_MULTIPLICATIONS * math.prod(curve.shape)
                singles.append(Offer("ramps", saving, work / self._whole, {curve.name: more.ramps}))
        return _in_lots(sorted((x for x in singles if x.saving > WORTH * x.work), key=lambda x: -x.saving / x.work))
