"""Gives each layer a home in DDR and collects its kernels."""

from __future__ import annotations

from vitis_offload.codegen.layer_order import running_order
from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Copy, Elementwise, Kernel
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.graph.views import INPUTS, OUTPUTS, View, fresh


class KernelBuilder:
    """The `Builder` that layers lower themselves into."""

    def __init__(self, graph: LayerGraph, target: Target) -> None:
        self.target = target
        self.kernels: list[Kernel] = []
        self.inputs = [fresh(layer.shape, INPUTS) for layer in graph.inputs]
        self.outputs = [fresh(layer.shape, OUTPUTS) for layer in graph.outputs]
        self.homes: dict[Layer, View] = dict(zip(graph.inputs, self.inputs))
        for layer, view in zip(graph.outputs, self.outputs):
            self.homes.setdefault(layer, view)
        for layer in reversed(graph.layers):
            layer.place_inputs(self)
        for layer in running_order(graph):
            self._layer = layer
            layer.lower(self)
            for output, view in zip(graph.outputs, self.outputs):
                if output is layer:
                    self.copy(self.home(layer), view)

    def home(self, layer: Layer) -> View:
        if layer not in self.homes:
            self.homes[layer] = fresh(layer.shape)
        return self.homes[layer]

    def emit(self, kernel: Kernel) -> None:
        kernel.layer = self._layer.name
        self.kernels.append(kernel)

    def copy(self, source: View, destination: View, shift: int = 0) -> None:
        if shift or source.width != destination.width:
            # A shift past 15 either way gives the same bytes as 15.
            self.emit(
                Elementwise(inputs=[source], output=destination, read_shifts=(0,), shift=max(-15, min(15, shift)))
            )
        elif source != destination:
            self.emit(Copy(inputs=[source], output=destination))

    def alias(self, layer: Layer, view: View, shift: int = 0) -> None:
        if shift or layer in self.homes:
            self.copy(view, self.home(layer), shift)
        else:
            self.homes[layer] = view
