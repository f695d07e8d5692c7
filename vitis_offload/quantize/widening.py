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
    is_promising,
    rounding_noise,
    together,
    work_of,
)
from vitis_offload.quantize.scaling.scales import ScaleClasses

_WORK_IN_A_LOT = 0.02  # a share of the subgraph's, which the planner's figures can tell from none
_MOST_ELEMENTS = 300_000_000  # of a widened tensor over all samples: the refit holds them, at 10 bytes each
_COHERENCE = 0.15  # a larger map is smoother, so its errors average out less: by about this power of its pixels


def _in_lots(offers: Iterable[Offer]) -> Iterator[Offer]:
    """Small steps come several at a time: a plan takes seconds, and could not tell one of them from none."""
    lot: list[Offer] = []
    for offer in offers:
        if lot and max(offer.work, sum(x.work for x in lot)) >= _WORK_IN_A_LOT:
            yield together(lot)
            lot = []
        lot.append(offer)
    yield from [together(lot)] if lot else []


class Widenings:
    """Each sequence that it gives is of offers that build on each other."""

    def __init__(self, settled: LayerGraph, gains: Gains, samples: int) -> None:
        self.graph, self._whole, self._samples = settled, work_of(settled.layers), samples
        noises = {x: rounding_noise(x, gains) * (x.shape[0] * x.shape[1]) ** _COHERENCE for x in settled.layers}
        total = sum(noise.sum() for noise in noises.values())
        self._noises = {layer: noise / total for layer, noise in noises.items()}
        self._classes = ScaleClasses(settled, through_relu6=True)

    def of_twins(self, strand: list[Layer]) -> Iterator[Offer]:
        return _in_lots(itertools.takewhile(is_promising, self._lines_of_twins(strand)))

    def _lines_of_twins(self, strand: list[Layer]) -> Iterator[Offer]:
        """To the end of the last line, whose idle lanes cost only their traffic, and then line by line."""
        noises = np.sum([self._noises[x] * (self._classes.of[x] > 0) for x in strand], 0)
        each, line = (
            work_of([*strand, *twins.readers(self.graph, strand)]) / len(noises) / self._whole,
            resolve_target(PRICED_ON).channels,
        )
        now, pixels = np.ones(len(noises), int), max(x.shape[0] * x.shape[1] for x in strand)
        most = min(twins.most_channels(self.graph, strand), _MOST_ELEMENTS // (self._samples * pixels))
        for channels in range((len(noises) // line + 1) * line, most + 1, line):
            counts, added = twins.shared_out(noises, channels), channels - int(now.sum())
            saving, work = float(noises @ (1 / now - 1 / counts)), each * added * (1 if added == line else 0.25)
            yield Offer("twins", saving, work, dict.fromkeys((x.name for x in strand), counts))
            now = counts

    def of_ramps(self, ladders: dict[Curve, list[Fit]]) -> Iterator[Offer]:
        """The best first."""
        singles = []
        for curve, fits in ladders.items():
            for fewer, more in itertools.pairwise(fits):
                saving = 12 * float(self._noises[curve] @ (fewer.errors - more.errors))  # rounding's is 1/12
                work = (len(more.ramps.lines) - len(fewer.ramps.lines)) * PASS_MULTIPLICATIONS * math.prod(curve.shape)
                singles.append(Offer("ramps", saving, work / self._whole, {curve.name: more.ramps}))
        return _in_lots(sorted((x for x in singles if x.saving > WORTH * x.work), key=lambda x: -x.saving / x.work))
