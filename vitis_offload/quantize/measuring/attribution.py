"""Where the int8 error comes from."""

from __future__ import annotations

import math

import numpy as np

from vitis_offload.fixedpoint import decibels, dequantize
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.quantize.measuring import sensitivity
from vitis_offload.quantize.measuring.activations import Batch, int8_inputs, one_by_one, to_numpy, to_torch

_MOST_ELEMENTS = 250_000_000  # that back-propagation may hold


def layer_errors(
    exact: LayerGraph, quantized: LayerGraph, batch: Batch, propagate: bool = True
) -> dict[str, dict[str, float]]:
    """By layer name: its own SQNR, its saturated share, and the noise that it is predicted to add at the outputs.

    A layer's own error is its int8 output against its float function on the same, already rounded, inputs.
    """
    floats = {layer.name: layer for layer in exact.layers}
    noise = {layer.name: np.zeros(layer.shape[2]) for layer in quantized.layers}
    signal, saturated = dict.fromkeys(noise, 0.0), dict.fromkeys(noise, 0.0)
    count, named = len(batch[0]), {layer.name: layer for layer in quantized.layers}
    bounds = {layer.name: limits for layer, limits in exact.bounds().items()}

    def record(layer: Layer, wanted: np.ndarray, value: np.ndarray) -> None:
        wanted, got = (
            np.clip(x, *bounds.get(layer.name, (-np.inf, np.inf))) for x in (wanted, dequantize(value, layer.fix))
        )
        noise[layer.name] += np.square(got - wanted).mean((0, 1)) / count
        signal[layer.name] += float(np.square(wanted).mean()) / count
        saturated[layer.name] += np.count_nonzero(np.abs(wanted) > 128.5 * 2.0**-layer.fix) / wanted.size / count

    for sample in one_by_one(batch):
        given = {layer: layer.held(x[0]) for layer, x in zip(quantized.inputs, sample)}
        values: dict[str, np.ndarray] = {}
        for layer, value in quantized.walk(int8_inputs(quantized, sample), lambda layer, *x: layer.reference(*x)):
            if layer.name not in floats:  # a step on the way to a layer, whose error counts as that layer's
                continue
            values[layer.name], original = value, floats[layer.name]
            x = [to_torch(dequantize(values[s.name], named[s.name].fix)[None]) for s in original.inputs]
            wanted = given[layer] if layer in given else to_numpy(original.forward(*x))[0]
            record(layer, wanted, value)
    small = sum(math.prod(layer.shape) for layer in exact.layers) <= _MOST_ELEMENTS
    stats = sensitivity.measure(exact, batch) if small and propagate else {}
    result = {}
    for layer in quantized.layers:
        name, own = layer.name, float(noise[layer.name].mean())
        caused = (
            float((stats[name].gain / np.maximum(stats[name].active, 1e-9)) @ noise[name])
            if name in stats and np.isfinite(stats[name].gain).all()  # an output that is always 0 gives no gains
            else own / (signal[name] + 1e-30)
        )
        clamps = floats.get(name, layer).has_relu6
        result[name] = {
            "sqnr_db": decibels(signal[name], own),
            "saturated": 0.0 if clamps else float(saturated[name]),
            "noise": caused,
        }
    return result
