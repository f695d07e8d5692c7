"""Chooses the fix point of every activation, and makes them legal together."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Curve
from vitis_offload.quantize.fitting.ramp_fitting import Fit, fit_ramps
from vitis_offload.quantize.measuring.activations import Batch, to_numpy, torch_inputs
from vitis_offload.quantize.measuring.histograms import Histogram, Scores
from vitis_offload.quantize.measuring.sensitivity import Channels, Gains, relative_stakes
from vitis_offload.quantize.measuring.witnesses import witnesses
from vitis_offload.quantize.remedies.pairs import Tail, with_pairs
from vitis_offload.quantize.remedies.pixels import PIXEL_FIX, pixel_layers
from vitis_offload.quantize.remedies.remainders import with_remainders
from vitis_offload.quantize.remedies.twins import Counts
from vitis_offload.quantize.scaling.concats import with_relabelled_parts

_BITS_WORTH_A_COPY = 2
_MANY_CLASSES = 100  # with fewer, an output may well be a regression, and close scores are rare
_RESERVOIR_PIXELS = 512
_CREST_PRICE = 10.0  # the noise at the outputs, over their signal, that is as bad as losing every tensor's crests


class Reservoir:
    """Some pixels of each sample, in the model's own units. It thins itself evenly, so its size is bounded."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self._each, self._generator = _RESERVOIR_PIXELS, np.random.default_rng(0)

    def add(self, values: np.ndarray, scales: np.ndarray) -> None:
        at = [self._generator.integers(size, size=min(self._each, values[..., 0].size)) for size in values.shape[:-1]]
        self._parts.append((values[tuple(at)] / scales).astype(np.float32))
        if self._each > 1 and sum(map(len, self._parts)) > 2 * _RESERVOIR_PIXELS:
            self._each //= 2
            self._parts = [part[: self._each] for part in self._parts]

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate(self._parts)


def _has_own_limits(layer: Layer) -> bool:
    return layer.is_input or layer.is_constant or layer.has_relu6 or layer.is_gate or layer.reach is not None


class Ranges:
    """Histograms of all of a graph's tensors, by layer name. `loose` names concats whose parts keep their steps."""

    def __init__(
        self,
        graph: LayerGraph,
        loose: frozenset[str] = frozenset(),
        pairs: dict[str, Tail] | None = None,
        room: float = 0.0,
    ) -> None:
        """With `room`, nothing is clipped up to so many times the largest value seen."""
        self.graph, self.loose, self.pairs, self._room = graph, loose, pairs or {}, room
        self.histograms = {layer.name: Histogram() for layer in graph.layers}
        self._curve_inputs = {layer.name: Reservoir() for layer in graph.of(Curve)}
        self._witnesses = witnesses(graph)
        self._users, self._bounds = graph.users(), graph.bounds()
        for layer in graph.outputs:
            if layer.shape[0] * layer.shape[1] == 1 and layer.shape[2] >= _MANY_CLASSES and layer.port_map is None:
                self.histograms[layer.name] = Scores()

    def _witnessed(self, layer: Layer, *x: Any) -> Any:
        if layer.name in self._witnesses:
            self._witnesses[layer.name].add(layer, *map(to_numpy, x))
        return layer.forward(*x)

    def observe(self, batch: Batch) -> Batch:
        """Returns the graph's outputs."""
        outputs = {}
        for layer, computed in self.graph.walk(torch_inputs(self.graph, batch), self._witnessed):
            value = to_numpy(computed)
            for curve in (user for user in self._users[layer] if user and user.operators):
                self._curve_inputs[curve.name].add(value, layer.scales)
            needed = np.clip(value, *self._bounds[layer]) if layer in self._bounds else value
            if not np.isfinite(self.histograms[layer.name].add(needed).peak):
                raise OffloadError(
                    f"{layer.origin or layer.name} gives NaN or infinity on the calibration data, "
                    "so it cannot be quantized."
                )
            if layer in self.graph.outputs:
                outputs[layer] = layer.real(value)
        return [outputs[layer] for layer in self.graph.outputs]

    def price_crests(self, stats: dict[str, Channels]) -> None:
        """So a tensor whose rounding is hardly felt keeps them all, and the noisiest tensors give up the most."""
        tensors = sum(not layer.shares_fix for layer in self.graph.layers)
        for layer in self.graph.layers:
            if (
                not _has_own_limits(layer)
                and layer not in self.graph.outputs
                and (gain := stats[layer.name].gain.sum()) > 0
            ):
                self.histograms[layer.name].crest_price = _CREST_PRICE / tensors / gain

    def settled(self) -> LayerGraph:
        """A copy of the float graph, with legal fix points on its activations."""
        graph = self.graph.rebuilt()
        for layer in graph.layers:
            histogram, filled = self.histograms[layer.name], layer in graph.inputs and layer.scale is not None
            layer.fix = widest_fix(histogram.peak) if filled else max(histogram.chosen_fix(), layer.lowest_fix)
            if self._room and not _has_own_limits(layer) and not layer.gives_index:
                layer.cap_fix(widest_fix(self._room * histogram.peak * histogram.scale))
        for layer in pixel_layers(graph):
            layer.fix = PIXEL_FIX
        settle(graph, self.loose)
        return graph

    def fits(self, graph: LayerGraph, gains: Gains, twins: Counts | None = None) -> dict[Curve, Iterator[Fit]]:
        """For each curve of the settled graph, which may have these twins."""
        stakes, counts = relative_stakes(graph, gains) if gains else {}, twins or {}
        rows = {name: np.repeat(x.rows, counts.get(name, 1), 1) for name, x in self._curve_inputs.items()}
        return {layer: fit_ramps(layer, rows[layer.name], stakes.get(layer)) for layer in graph.of(Curve)}

    def paired(self, graph: LayerGraph) -> LayerGraph:
        """Until then a settled graph has only the bulks, and is not the model's function."""
        if self.pairs:
            graph = with_pairs(graph, self.pairs)
            settle(graph, self.loose)
        return graph

    def completed(self, graph: LayerGraph, remainders: Collection[str]) -> LayerGraph:
        """The settled graph, whose curves have their ramps, with its pairs and the steps of its norms and attention."""
        graph = with_remainders(self.paired(graph), remainders)
        for witnessed in (layer for layer in graph.layers if layer.name in self._witnesses):
            self._witnesses[witnessed.name].fit(witnessed)
        return with_relabelled_parts(graph, self.loose)

    def fixed(self, gains: Gains | None = None, remainders: Collection[str] = ()) -> LayerGraph:
        """Ready to be rounded, with no twins and the fewest ramps."""
        graph = self.settled()
        for curve, fits in self.fits(graph, gains or {}).items():
            curve.ramps = next(fits).ramps
        return self.completed(graph, remainders)


def _share(layers: list[Layer]) -> None:
    coarsest = min(layer.fix for layer in layers)
    for layer in layers:
        layer.cap_fix(coarsest)


def settle(graph: LayerGraph, loose: frozenset[str] = frozenset()) -> None:
    """Mending one rule can break another, so repeat. Fix points only ever go down, so this ends."""
    users, before = graph.users(), None

    def keeps_its_own(source: Layer, layer: Layer) -> bool:
        """A much finer tensor that has other uses is worth a shifting copy, so that they do not lose its bits."""
        others = any(user is None or not user.shares_fix for user in users[source])
        return layer.shifts_by_copying and others and source.fix - layer.fix >= _BITS_WORTH_A_COPY

    while before != (before := [layer.fix for layer in graph.layers]):
        for layer in graph.layers:
            if layer.name in loose:
                layer.cap_fix(min(source.fix for source in layer.inputs))
            elif layer.shares_fix:
                _share([layer, *(source for source in layer.inputs if not keeps_its_own(source, layer))])
            layer.settle_fix()
