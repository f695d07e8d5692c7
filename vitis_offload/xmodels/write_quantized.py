"""An int8 layer graph as a quantized xmodel, in the form that AMD's PyTorch quantizer writes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.dpu.isa import Activation
from vitis_offload.fixedpoint import LEAKY_SLOPE, dequantize
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.xmodels.conventions import (
    ACTIVATION_OPS,
    add_op,
    fix_attributes,
)


def fix_name(layer: Layer) -> str:
    return f"{layer.name}_fix"


class _Writer:
    def __init__(self, name: str) -> None:
        self.graph = xir.Graph(name)
        self.fixes: dict[Layer, str] = {}

    def op(
        self,
        name: str,
        kind: str,
        inputs: list[str],
        dims: Sequence[int],
        args: dict[str, list[str]] | None = None,
        **attrs: object,
    ) -> str:
        return add_op(self.graph, name, kind, ({"input": inputs} if inputs else {}) | (args or {}), dims, None, **attrs)

    def const(self, name: str, values: np.ndarray | float) -> str:
        array = np.atleast_1d(np.asarray(values, np.float32))
        return self.op(
            name, "const", [], array.shape, shape=list(array.shape), data_type="FLOAT32", data=array.tobytes()
        )

    def fix(self, source: str, fix: int, name: str = "") -> str:
        return self.op(
            name or f"{source}_fix", "fix", [source], self.graph.ops[source].tensor.shape, **fix_attributes(fix)
        )

    def unfixed(self, layer: Layer) -> str:
        name, dims, form = layer.name, (1, *layer.shape), layer.quantized_form()
        args = {
            key: [self.fix(self.const(f"{name}_{key}", dequantize(values, fix)), fix)]
            for key, values, fix in form.parameters
        }
        if form.type == "reshape":
            sizes = [self.const(f"{name}_size{axis}", size) for axis, size in enumerate(dims)]
            args["shape"] = [self.op(f"{name}_shape", "stack", sizes, (4, 1), axis=0)]
        result = self.op(name, form.type, [self.fixes[source] for source in layer.inputs], dims, args, **form.attrs)
        for op in (op for op, activation in ACTIVATION_OPS.items() if activation == form.activation):
            slope = {"alpha": LEAKY_SLOPE} if form.activation == Activation.LEAKY else {}
            result = self.op(f"{name}_activation", op, [result], dims, None, **slope)
        if form.gain is not None:
            result = self.op(f"{result}_scaled", "mul", [result, self.const(f"{result}_gain", form.gain)], dims)
        return result


def quantized_xmodel(name: str, layers: LayerGraph) -> bytes:
    writer = _Writer(name)
    for layer in layers.layers:
        writer.fixes[layer] = writer.fix(writer.unfixed(layer), layer.fix, fix_name(layer))
    writer.graph.root.ops = list(writer.graph.ops)
    return xir.serialize(writer.graph)
