"""Layer graphs as what answers for a subgraph."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vitis_offload.graph.layer import LayerGraph
from vitis_offload.runtime import vm

Function = Callable[[list[np.ndarray]], list[np.ndarray]]


def handler(function: Function, inputs: int) -> vm.Handler:
    def run(arrays: list[np.ndarray]) -> None:
        for array, value in zip(arrays[inputs:], function(arrays[:inputs])):
            array[...] = value

    return run


def in_float(graph: LayerGraph) -> Function:
    from vitis_offload.quantize.measuring.activations import float_outputs  # only this needs PyTorch

    return lambda inputs: float_outputs(graph, inputs)


def in_int8(graph: LayerGraph) -> Function:
    return lambda inputs: [y[None] for y in graph.reference(*(x[0] for x in inputs))]
