"""An int8 layer graph in PyTorch, rounded as the DPU rounds, with gradients that pass straight through the rounding."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv, Pool


class _ToInt8(torch.autograd.Function):
    """The nearest value that int8 holds at a fix point, ties upwards. What saturates gets no gradient."""

    @staticmethod
    def forward(context: Any, x: Any, fix: int) -> Any:
        steps = x.mul(2.0**fix).add_(0.5).floor_()
        held = steps.clamp(-128, 127)
        context.save_for_backward(held == steps)
        return held.mul_(2.0**-fix)

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:  # type: ignore[override]
        return gradient * context.saved_tensors[0], None


def _whole(steps: Any) -> Any:
    return _ToInt8.apply(steps, 0)


class Trainable:
    """`parameters` are each convolution's weights and bias in int8 steps, but with fractions, to gather small moves."""

    def __init__(self, graph: LayerGraph, device: torch.device) -> None:
        self.graph, self._device = graph, device
        self.parameters: dict[Layer, list[Any]] = {
            layer: [
                torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
                for values in (layer.weights, layer.bias)
            ]
            for layer in graph.layers
            if isinstance(layer, Conv)
        }

    def _layer(self, layer: Layer, *x: Any) -> Any:
        if isinstance(layer, Conv):
            weights, bias = map(_whole, self.parameters[layer])
            y = layer.activate(layer.convolved(x[0], weights * 2.0**-layer.weight_fix, bias * 2.0**-layer.bias_fix))
        else:
            y = layer.forward(*x).to(self._device)
        if isinstance(layer, Pool) and layer.divisor:  # the DPU's constant is only near 1 / divisor
            y = y * (layer.divisor * layer.factor[0] / 2 ** layer.factor[1])
        unchanged = layer.shares_fix and all(source.fix == layer.fix for source in layer.inputs)
        return y if unchanged else _ToInt8.apply(y, layer.fix)

    def __call__(self, inputs: list[Any]) -> list[Any]:
        """From and to the values that the ports hold."""
        return self.graph.run([_ToInt8.apply(x, port.fix) for port, x in zip(self.graph.inputs, inputs)], self._layer)

    def result(self) -> LayerGraph:
        def trained(old: Layer, new: Layer) -> Layer:
            if not isinstance(new, Conv):
                return new
            weights, bias = (_whole(x.detach()).cpu().numpy().astype(np.int8) for x in self.parameters[old])
            return replace(new, weights=weights, bias=bias)

        return self.graph.rebuilt(trained)
