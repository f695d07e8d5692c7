"""What attention and norms need to know of the calibration data, kept in bounded memory and the model's own units."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import Attention, Norm
from vitis_offload.ops.arithmetic.product import matrices
from vitis_offload.quantize.measuring.norm_fitting import NormSamples

_FELT = -20.0  # a bias below this is a mask


class Witness(Protocol):
    def add(self, layer: Any, /, *x: np.ndarray) -> None:
        """The layer's inputs, as it holds them: [sample, row, column, channel]."""

    def fit(self, layer: Any, /) -> None:
        """Choose the layer's int8 steps. The fix points must be final."""


class _Extremes:
    """Of the logits: the largest size of a row's maximum, and how far past it one goes before its bias."""

    def __init__(self) -> None:
        self.peak = self.overshoot = 0.0

    def add(self, layer: Attention, *x: np.ndarray) -> None:
        queries, keys = (matrices(value, rows, layer.heads) for value, rows in zip(x[1:], layer.tokens))
        logits = np.float32(layer.gain) * queries @ keys.swapaxes(-1, -2)
        maxima = (logits if layer.bias is None else logits + layer.bias).max(-1, keepdims=True)
        self.peak = max(self.peak, float(np.abs(maxima).max()))
        if layer.bias is not None:
            felt = np.where(layer.bias > _FELT, logits, maxima).max(-1, keepdims=True)
            self.peak = max(self.peak, float(np.abs(felt).max()))
            self.overshoot = max(self.overshoot, float(np.quantile(felt - maxima, 0.999)))

    def fit(self, layer: Attention) -> None:
        layer.peak, layer.overshoot = self.peak, self.overshoot


def witnesses(graph: LayerGraph) -> dict[str, Witness]:
    """By layer name."""
    kinds = ((Attention, _Extremes), (Norm, NormSamples))
    return {layer.name: witness() for kind, witness in kinds for layer in graph.of(kind)}
