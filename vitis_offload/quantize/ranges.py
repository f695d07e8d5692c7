"""Chooses the fix point of every activation, and makes them legal together."""

from __future__ import annotations

from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import HIGHEST_FIX, widest_fix
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Curve
from vitis_offload.quantize.activations import Batch, to_numpy, torch_inputs
from vitis_offload.quantize.concats import with_relabelled_parts
from vitis_offload.quantize.pairs import Tail, with_pairs
from vitis_offload.quantize.ramp_fitting import fit_ramps
from vitis_offload.quantize.sensitivity import Gains, relative_stakes
from vitis_offload.quantize.streams import with_remainders
from vitis_offload.quantize.witnesses import witnesses

_DROPPED_BITS = 19  # of a float32, which leaves 16 bins to the octave
_BINS = 0x7F800000 >> _DROPPED_BITS
_CENTRES = (
    ((np.arange(_BINS, dtype=np.int32) << _DROPPED_BITS) + (1 << (_DROPPED_BITS - 1)))
    .view(np.float32)
    .astype(np.float64)
)
_VALUES_PER_CALL = 1 << 16
_FINER_TRIED = 4
_BITS_WORTH_A_COPY = 2
_MANY_CLASSES = 100  # with fewer, an output may well be a regression, and close scores are rare
_TOLERATED_SCORE_NOISE = 1e-3  # 30 dB, which is about what the layers before add
_RESERVOIR_PIXELS = 512
_HEADROOM = 1.15  # new data has larger values than a few samples had
_MANY_SAMPLES = 16  # these show the tails well enough, and the bit that headroom costs is better spent on precision


class Histogram:
    """Magnitudes, on a logarithmic scale. Its size does not depend on how much it has seen."""

    def __init__(self) -> None:
        self.counts = np.zeros(_BINS)
        self.peak, self._samples = 0.0, 0
        self.scale = 1.0  # what the values have since been multiplied by

    def add(self, values: np.ndarray) -> Histogram:
        flat = values.reshape(-1)
        self.peak = float(np.max([self.peak, flat.max(), -flat.min()]))
        self._samples += 1
        step = flat.size // _VALUES_PER_CALL + 1
        while np.gcd(step, values.shape[-1]) > 1:  # so that every channel is sampled
            step += 1
        if np.isfinite(self.peak):
            sizes = np.abs(flat[::step], dtype=np.float32)
            self.counts += np.bincount(sizes.view(np.int32) >> _DROPPED_BITS, minlength=_BINS)
        return self

    @property
    def _headroom(self) -> float:
        return 1.0 if self._samples >= _MANY_SAMPLES else _HEADROOM

    def _errors(self, factor: float, headroom: float) -> tuple[np.ndarray, np.ndarray, float]:
        """Some fix points, the mean squared error at each, and the mean square, over the values that are not 0."""
        used = np.flatnonzero(self.counts[1:]) + 1
        first = widest_fix(headroom * self.peak * self.scale * factor)
        fixes = np.arange(first, min(HIGHEST_FIX, first + _FINER_TRIED) + 1)
        values, steps = _CENTRES[used] * self.scale * factor, 2.0 ** -fixes[:, None]
        errors = np.minimum(values**2, steps**2 / 12) + np.maximum(0, headroom * values - 127.5 * steps) ** 2
        shares = self.counts[used] / max(1, self.counts[used].sum())
        return fixes, errors @ shares, float(values**2 @ shares)

    def best(self, factor: float = 1.0) -> tuple[int, float]:
        """The fix point with the least squared error, and that error, were the values times `factor`."""
        fixes, errors, _ = self._errors(factor, self._headroom)
        return int(fixes[errors.argmin()]), float(errors.min())

    def chosen_fix(self) -> int:
        return self.best()[0]


class Scores(Histogram):
    """A classifier's output. Two close scores that round alike change which class wins; clipping the winner or the
    hopeless does not, so long as the runner-up fits.
    """

    def __init__(self) -> None:
        super().__init__()
        self.runner_up = 0.0

    def add(self, values: np.ndarray) -> Histogram:
        self.runner_up = max(self.runner_up, float(np.abs(np.partition(values, -2)[..., -2]).max()))
        return super().add(values)

    def chosen_fix(self) -> int:
        fixes, errors, power = self._errors(1.0, 1.0)
        harmless = (errors < power * _TOLERATED_SCORE_NOISE) & (fixes <= widest_fix(_HEADROOM * self.runner_up))
        return max([super().chosen_fix(), *fixes[harmless].tolist()])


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


class Ranges:
    """Histograms of all of a graph's tensors, by layer name. `loose` names concats whose parts keep their steps."""

    def __init__(
        self, graph: LayerGraph, loose: frozenset[str] = frozenset(), pairs: dict[str, Tail] | None = None
    ) -> None:
        self.graph, self.loose, self.pairs = graph, loose, pairs or {}
        self.histograms = {layer.name: Histogram() for layer in graph.layers}
        self._curve_inputs = {layer.name: Reservoir() for layer in graph.of(Curve)}
        self._witnesses = witnesses(graph)
        self._users, self._bounds = graph.users(), graph.bounds()
        for layer in graph.outputs:
            if layer.shape[0] * layer.shape[1] == 1 and layer.shape[2] >= _MANY_CLASSES and layer.offset is None:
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

    def fixed(self, gains: Gains | None = None) -> LayerGraph:
        """A copy of the float graph, with legal fix points on its activations, and ramps for its curves."""
        graph = self.graph.rebuilt()
        for layer in graph.layers:
            histogram, filled = self.histograms[layer.name], layer in graph.inputs and layer.scale is not None
            layer.fix = widest_fix(histogram.peak) if filled else max(histogram.chosen_fix(), layer.lowest_fix)
        settle(graph, self.loose)
        stakes = relative_stakes(graph, gains) if gains else {}
        for layer in graph.of(Curve):
            layer.ramps = fit_ramps(layer, self._curve_inputs[layer.name].rows, stakes.get(layer))
        if self.pairs:
            graph = with_pairs(graph, self.pairs)
            settle(graph, self.loose)
        graph = with_remainders(graph, gains or {})
        for witnessed in (layer for layer in graph.layers if layer.name in self._witnesses):
            self._witnesses[witnessed.name].fit(witnessed)
        return with_relabelled_parts(graph, self.loose)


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
