"""What a remedy offers the spender: a rewrite, and the noise that it is predicted to save."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Norm
from vitis_offload.quantize.measuring.sensitivity import Gains

PRICED_ON = "DPUCZDX8G_ISA1_B4096"  # for all DPUs, so that a model gives the same answers on each
WORTH = 0.8  # the share of the noise that an offer must save, over the share of the time that it adds
PASS_MULTIPLICATIONS = 64  # what the conv engine does while one element is added, or one weight loaded
_PASSES_IN_A_CURVE, _PASSES_IN_A_NORM = 3, 5
_MOST_PLANS, _LEAST_SAVING = 10, 0.01  # a plan takes seconds
_COHERENCE = 0.15  # a power of the pixels


@dataclass
class Offer:
    remedy: str
    saving: float  # a share of the noise at the outputs
    work: float  # a share too. It only ranks the offers; the planner prices them.
    changes: dict[str, Any]  # by layer name
    is_essential: bool = False  # a model that calls for this remedy is often of no use without it
    taken: bool = False


def merged(offers: Iterable[Offer], remedy: str = "") -> dict[str, Any]:
    return {name: x for offer in offers if remedy in ("", offer.remedy) for name, x in offer.changes.items()}


def together(offers: list[Offer]) -> Offer:
    saving, work = sum(x.saving for x in offers), sum(x.work for x in offers)
    return replace(offers[0], saving=saving, work=work, changes=merged(offers))


def work_of(layers: list[Layer]) -> float:
    def passes(layer: Layer) -> int:
        return _PASSES_IN_A_CURVE if layer.operators else _PASSES_IN_A_NORM if isinstance(layer, Norm) else 1

    sums = sum(max(x.multiplications, PASS_MULTIPLICATIONS * x.weight_count) for x in layers)
    return sums + PASS_MULTIPLICATIONS * sum(math.prod(x.shape) * passes(x) for x in layers)


def coherence(layer: Layer) -> float:
    """A larger map is smoother, so its errors average out less than independent ones would."""
    return (layer.shape[0] * layer.shape[1]) ** _COHERENCE


def rounding_noise(layer: Layer, gains: Gains) -> np.ndarray:
    """What each channel is predicted to add at the outputs, over their signal."""
    return gains[layer.name] * (2.0**-layer.fix / layer.scales) ** 2 / 12 * (not layer.shares_fix)


def predicted_noise(settled: LayerGraph, gains: Gains) -> float:
    return float(sum(rounding_noise(x, gains).sum() for x in settled.layers if x.name in gains))


def all_or_the_better_half(offers: list[Offer]) -> Iterator[Offer]:
    """As one offer, and half of that for as long as it is refused. The best must come first."""
    while offers:
        yield (offer := together(offers))
        offers = [] if offer.taken else offers[: len(offers) // 2]


def is_promising(offer: Offer) -> bool:
    """Worth a plan: its price may be as little as half of its work."""
    return offer.saving > WORTH * offer.work / 2


def best_first(sequences: list[Iterator[Offer]]) -> Iterator[Offer]:
    """A large saving goes before a slightly cheaper small one, which might leave it no room."""
    heads = {offers: next(offers, None) for offers in sequences}
    for _ in range(_MOST_PLANS):
        worthy = {key: x for key, x in heads.items() if x and x.saving > _LEAST_SAVING and is_promising(x)}
        if not worthy:
            return
        offers, offer = max(worthy.items(), key=lambda item: item[1].saving ** 2 / item[1].work)
        yield offer
        heads[offers] = next(offers, None)
