"""Where the int8 error comes from."""

from __future__ import annotations

import math

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.fixedpoint import decibels, dequantize
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.quantize import sensitivity
from vitis_offload.quantize.activations import Batch, int8_inputs, one_by_one, to_numpy, to_torch

_MOST_ELEMENTS = 250_000_000  # that back-propagation may hold


def layer_errors(exact: LayerGraph, quantized: LayerGraph, batch: Batch) -> dict[str, dict[str, float]]:
    """By layer name: its own SQNR, its saturated share, and the noise that it is predicted to add at the outputs.

    A layer's own error is its int8 output against its float function on the same, already rounded, inputs.
    """
    floats = {layer.name: layer for layer in exact.layers}
    noise = {layer.name: np.zeros(layer.shape[2]) for layer in quantized.layers}
    signal, saturated = dict.fromkeys(noise, 0.0), dict.fromkeys(noise, 0.0)
    count = len(batch[0])

    def record(layer: Layer, wanted: np.ndarray, value: np.ndarray) -> np.ndarray:
        noise[layer.name] += np.square(dequantize(value, layer.fix) - wanted).mean((0, 1)) / count
        signal[layer.name] += float(np.square(wanted).mean()) / count
        saturated[layer.name] += np.count_nonzero(np.abs(wanted) > 128.5 * 2.0**-layer.fix) / wanted.size / count
        return value

    def compute(layer: Layer, *x: np.ndarray) -> np.ndarray:
        original = floats.get(layer.name, layer)
        if [source.name for source in original.inputs] != [source.name for source in layer.inputs]:
            original = layer
        wanted = original.forward(
            *(to_torch(dequantize(value, source.fix)[None]) for value, source in zip(x, layer.inputs))
        )
        return record(layer, to_numpy(wanted)[0], layer.reference(*x))

    for sample in one_by_one(batch):
        inputs = [
            record(layer, x[0], value)
            for layer, x, value in zip(quantized.inputs, sample, int8_inputs(quantized, sample))
        ]
        quantized.run(inputs, compute)
    small = sum(math.prod(layer.shape) for layer in exact.layers) <= _MOST_ELEMENTS
    stats = sensitivity.measure(exact, batch) if small else {}
    result = {}
    for layer in quantized.layers:
        name, own = layer.name, float(noise[layer.name].mean())
        caused = (
            float((stats[name].gain / np.maximum(stats[name].active, 1e-9)) @ noise[name])
            if name in stats and np.isfinite(stats[name].gain).all()  # an output that is always 0 gives no gains
            else own / (signal[name] + 1e-30)
        )
        clamps = getattr(layer, "activation", None) == Activation.RELU6
        result[name] = {
            "sqnr_db": decibels(signal[name], own),
            "saturated": 0.0 if clamps else float(saturated[name]),
            "noise": caused,
        }
    return result
