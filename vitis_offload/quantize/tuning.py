"""Fine-tunes an int8 graph end to end, to give the float network's outputs. It needs no labels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.quantize.activations import Batch, to_torch
from vitis_offload.quantize.original import Original
from vitis_offload.quantize.trainable import Trainable
from vitis_offload.quantize.views import random_views

_STEPS, _SAMPLES_A_STEP = 200, 8
_RATE = 0.025  # in int8 steps. Only a weight whose gradient keeps its sign for long moves a whole one.
_ELEMENTS_AT_ONCE = 40_000_000  # of activations, which bounds the memory


def _along_channels(values: np.ndarray, like: Any) -> Any:
    return torch.tensor(values, dtype=torch.float32, device=like.device).view(-1, 1, 1)


def _real(port: Layer, held: Any) -> Any:
    if port.port_map is None:
        return held
    gain, offset = (_along_channels(values, held) for values in port.port_map)
    return held * gain + offset


def _held(port: Layer, real: Any) -> Any:
    if port.port_map is None:
        return real
    gain, offset = (_along_channels(values, real) for values in port.port_map)
    return (real - offset) / gain


def _what_matters(output: Layer, real: Any) -> Any:
    """`activations.what_matters`, with a gradient."""
    if output.reach is None:
        return real
    reach = _along_channels(output.reach, real)
    return torch.where(reach.isfinite(), (torch.nn.functional.logsigmoid(real.clamp(-reach, reach)) / 2).exp(), real)


def _answers(teacher: LayerGraph, ports: list[Layer], inputs: list[Any]) -> list[Any]:
    held = [_held(port, x) for port, x in zip(teacher.inputs, inputs)]
    outputs = teacher.run(held, lambda layer, *x: layer.forward(*x).to(inputs[0].device))
    return [_what_matters(port, _real(own, y)) for port, own, y in zip(ports, teacher.outputs, outputs)]


def _noises(student: Trainable, inputs: list[Any], answers: list[Any]) -> Any:
    ports = student.graph.outputs
    outputs = student([_held(port, x) for port, x in zip(student.graph.inputs, inputs)])
    got = (_what_matters(port, _real(port, y)) for port, y in zip(ports, outputs))
    return torch.stack([(ours - theirs).square().sum() for ours, theirs in zip(got, answers)])


def tune(
    quantized: LayerGraph, batch: Batch, teacher: Original, held_out: int, progress: Callable[[float], None]
) -> LayerGraph:
    """The last `held_out` samples are not trained on. Each output's noise counts relative to its own signal."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    student, generator = Trainable(quantized, device), np.random.default_rng(0)
    if not student.parameters:
        return quantized
    optimizer = torch.optim.Adam([x for pair in student.parameters.values() for x in pair], _RATE, eps=1e-12)
    at_once = max(1, _ELEMENTS_AT_ONCE // sum(math.prod(layer.shape) for layer in quantized.layers))
    signals, seen = torch.zeros(len(quantized.outputs), device=device), 0
    for step in range(_STEPS):
        progress(step / _STEPS)
        optimizer.zero_grad()
        chosen = generator.integers(len(batch[0]) - held_out, size=_SAMPLES_A_STEP)
        for part in np.array_split(chosen, math.ceil(len(chosen) / at_once)):
            views = random_views([to_torch(x[part]).to(device) for x in (*batch, *teacher.batch)], generator)
            answers = _answers(teacher.graph, quantized.outputs, views[len(batch) :])
            signals, seen = signals + torch.stack([y.square().sum() for y in answers]), seen + len(part)
            with torch.enable_grad():
                (_noises(student, views[: len(batch)], answers) / (signals / seen + 1e-30)).sum().backward()
        optimizer.param_groups[0]["lr"] = _RATE * (1 + math.cos(math.pi * step / _STEPS)) / 2
        optimizer.step()
    return student.result()
