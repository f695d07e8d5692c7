"""An int8 layer graph as a quantized xmodel, in the form that AMD's PyTorch quantizer writes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from vitis_offload.dpu import xir
from vitis_offload.fixedpoint import LEAKY_SLOPE, dequantize
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Add, Concat, Constant, Conv, HardSigmoid, Input, Pool, Remap, Reshape, Select
from vitis_offload.ops.elementwise import Binary
from vitis_offload.xmodels.amd_limits import remap_form
from vitis_offload.xmodels.conventions import (
    ACTIVATION_OPS,
    HARD_SIGMOID_GAIN,
    add_op,
    conv_form,
    fix_attributes,
    window_attributes,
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

    def conv(self, conv: Conv, inputs: list[str], dims: Sequence[int]) -> str:
        kind, weights, attrs = conv_form(conv)
        parameters = {"weights": (weights, conv.weight_fix), "bias": (conv.bias, conv.bias_fix)}
        args = {
            key: [self.fix(self.const(f"{conv.name}_{key}", dequantize(*value)), value[1])]
            for key, value in parameters.items()
        }
        result = self.op(
            conv.name,
            kind,
            inputs,
            dims,
            args,
            **attrs,
            bias_term=True,
            in_dim=conv.inputs[0].shape[2],
            out_dim=conv.shape[2],
        )
        for op, activation in ACTIVATION_OPS.items():
            if conv.activation == activation:
                return self.op(
                    f"{conv.name}_activation",
                    op,
                    [result],
                    dims,
                    None,
                    **({"alpha": LEAKY_SLOPE} if op == "leaky-relu" else {}),
                )
        return result

    def times(self, source: str, gain: float, dims: Sequence[int]) -> str:
        return self.op(f"{source}_scaled", "mul", [source, self.const(f"{source}_gain", gain)], dims)

    def unfixed(self, layer: Layer) -> str:
        name, inputs, dims = layer.name, [self.fixes[source] for source in layer.inputs], (1, *layer.shape)
        if isinstance(layer, Input):
            return self.op(name, "data", [], dims, shape=list(dims), data_type="FLOAT32")
        if isinstance(layer, Constant):
            return self.const(name, dequantize(layer.data[None], layer.fix))
        if isinstance(layer, Conv):
            return self.conv(layer, inputs, dims)
        if isinstance(layer, Pool):
            attrs = window_attributes(layer) | {"global": False}
            if not layer.divisor:
                return self.op(name, "maxpool2d", inputs, dims, None, **attrs)
            mean = self.op(name, "avgpool2d", inputs, dims, None, **attrs, count_include_pad=True)
            return self.times(mean, math.prod(layer.window) * layer.factor[0] / 2 ** layer.factor[1], dims)
        if isinstance(layer, Binary):
            result = self.op(name, "add" if isinstance(layer, Add) else "mul", inputs, dims)
            return self.op(f"{name}_activation", "relu", [result], dims) if layer.relu else result
        if isinstance(layer, HardSigmoid):
            return self.times(self.op(name, "hard-sigmoid", inputs, dims), HARD_SIGMOID_GAIN, dims)
        if isinstance(layer, Concat):
            return self.op(name, "concat", inputs, dims, axis=layer.axis + 1)
        if isinstance(layer, Reshape):
            sizes = [self.const(f"{name}_size{axis}", size) for axis, size in enumerate(dims)]
            return self.op(
                name, "reshape", inputs, dims, {"shape": [self.op(f"{name}_shape", "stack", sizes, (4, 1), axis=0)]}
            )
        if isinstance(layer, Select):
            begin, end = [0, 0, 0, int(layer.channels[0])], [*dims[:3], int(layer.channels[-1]) + 1]
            return self.op(name, "strided_slice", inputs, dims, begin=begin, end=end, strides=[1] * 4)
        assert isinstance(layer, Remap), "amd_limits lets no other layer through"
        kind, attrs = remap_form(layer) or ("", {})
        return self.op(name, kind, inputs, dims, None, **attrs)


def quantized_xmodel(name: str, layers: LayerGraph) -> bytes:
    writer = _Writer(name)
    for layer in layers.layers:
        writer.fixes[layer] = writer.fix(writer.unfixed(layer), layer.fix, fix_name(layer))
    writer.graph.root.ops = list(writer.graph.ops)
    return xir.serialize(writer.graph)
