"""Buys accuracy with the DPU's time. Every remedy makes its offers here, and the planner prices them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from vitis_offload.choices import EXTRA_TIME
from vitis_offload.codegen import estimate_on_both
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.quantize.fitting.rounding import shape_only
from vitis_offload.quantize.remedies.offers import PRICED_ON, WORTH, Offer

_MARGIN = 0.85  # of the limit, since the planner's figure is not the program's
_USABLE_NOISE = 4e-3  # over the outputs' signal: 24 dB, from which answers that differ were near ties in float too


class _Size(NamedTuple):
    cycles: np.ndarray  # on each ruler
    multiplications: int


def _size(graph: LayerGraph) -> _Size:
    return _Size(np.array(estimate_on_both(shape_only(graph), resolve_target(PRICED_ON))), graph.multiplications)


class Spender:
    """Shares are of the subgraph's time. Without a `limit`, what a usable answer needs comes on top of the usual."""

    def __init__(self, limit: float | None = None) -> None:
        self._limit, self._is_firm = EXTRA_TIME / 100 if limit is None else limit, limit is not None
        self._fastest: _Size | None = None
        self._counted = np.zeros(3)  # against the limit: on each ruler, and in multiplications
        self.shares: dict[str, float] = {}  # by remedy

    @property
    def has_time(self) -> bool:
        return self._limit > 0

    def buy(self, offers: Iterable[Offer], apply: Callable[[list[Offer]], LayerGraph], noise: float) -> list[Offer]:
        """Those that it takes. `apply` makes the graph with some of them, and `noise` is predicted with none.

        An offer is marked `taken` before the next is asked for, so that the next may build on it.
        """
        taken: list[Offer] = []
        now = None
        for offer in offers if self.has_time else ():
            now = now or _size(apply([]))
            self._fastest = fastest = self._fastest or now
            then = _size(apply([*taken, offer]))
            more = (then.multiplications - now.multiplications) / max(1, fastest.multiplications)
            price = np.append((then.cycles - now.cycles) / fastest.cycles, more)
            is_needed = offer.is_essential and noise > _USABLE_NOISE
            counted = self._counted + (0 if is_needed and not self._is_firm else price)
            # A small DPU's time goes with the multiplications, so the limit bounds those too.
            fits = counted[:2].max() <= _MARGIN * self._limit and counted[2] <= self._limit
            if fits and (is_needed or offer.saving >= WORTH * price[:2].max()):
                offer.taken, self._counted, now, noise = True, counted, then, noise * (1 - offer.saving)
                self.shares[offer.remedy] = self.shares.get(offer.remedy, 0.0) + max(0.0, float(price[:2].max()))
                taken.append(offer)
        return taken
