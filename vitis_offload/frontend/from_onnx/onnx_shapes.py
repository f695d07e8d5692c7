"""The shapes in an ONNX graph, found node by node without running it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vitis_offload.frontend.from_onnx import onnx_front
from vitis_offload.frontend.from_onnx.onnx_node import evaluate

_MOST_STEERING = 64  # numbers in an input that decides a shape


class Shapes:
    """A tensor is `fixed` if it comes from constants and shapes alone, and then its value can be had."""

    def __init__(self, proto: Any, inputs: Mapping[str, tuple[int, ...]]) -> None:
        self._proto, self._types = proto, dict[str, Any]()
        self._makers: dict[str, Any] = {}  # of what is fixed: an initializer or a node
        self._values: dict[str, np.ndarray] = {}
        for value in proto.graph.input:
            if value.name in inputs:
                kind = value.type.tensor_type.elem_type
                self._types[value.name] = helper.make_tensor_type_proto(kind, inputs[value.name])
        for tensor in proto.graph.initializer:
            self.add_constant(tensor)

    def add_constant(self, tensor: Any) -> None:
        self._makers[tensor.name] = tensor
        self._types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)

    def __getitem__(self, name: str) -> tuple[int, ...]:
        return tuple(size.dim_value for size in self._types[name].tensor_type.shape.dim)

    def is_fixed(self, name: str) -> bool:
        return name in self._makers

    def value(self, name: str) -> np.ndarray:
        maker = self._makers[name]
        if name in self._values:
            return self._values[name]
        if isinstance(maker, onnx.TensorProto):
            return numpy_helper.to_array(maker)
        if maker.op_type == "Constant" and maker.attribute[0].name == "value":
            return numpy_helper.to_array(maker.attribute[0].t)
        reads = self._stand_in if maker.op_type in ("Shape", "Size") else self.value
        given = {source: reads(source) for source in maker.input if source}
        made = evaluate(maker, given, onnx_front.opset_of(self._proto))
        self._values.update(zip(filter(None, maker.output), made))
        return self._values[name]

    def _stand_in(self, name: str) -> np.ndarray:
        return np.zeros(self[name], helper.tensor_dtype_to_np_dtype(self._types[name].tensor_type.elem_type))

    def add(self, node: Any) -> None:
        """Raises an exception of ONNX's if the node does not take its inputs' shapes, or its own are not certain."""
        sources = [name for name in node.input if name]
        small = [name for name in sources if self.is_fixed(name) and np.prod(self[name]) <= _MOST_STEERING]
        steers = node.op_type not in ("Conv", "ConvTranspose", "BatchNormalization", "DequantizeLinear")
        data = {name: numpy_helper.from_array(self.value(name), name) for name in small if steers}
        schema = onnx.defs.get_schema(node.op_type, onnx_front.opset_of(self._proto), node.domain)
        types = {name: self._types[name] for name in sources} | {"": onnx.TypeProto()}
        self._types |= onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=list(self._proto.opset_import), ir_version=self._proto.ir_version
        )
        outputs = [name for name in node.output if name]
        if node.op_type in ("Shape", "Size") or all(map(self.is_fixed, sources)):
            self._makers |= dict.fromkeys(outputs, node)
        for name in (name for name in outputs if not self._is_certain(name)):
            if not self.is_fixed(name):
                raise onnx.shape_inference.InferenceError("its shape depends on the picture")
            value = self.value(name)
            self._types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

    def _is_certain(self, name: str) -> bool:
        tensor = self._types.get(name, onnx.TypeProto()).tensor_type
        return tensor.HasField("shape") and all(size.HasField("dim_value") for size in tensor.shape.dim)
