"""One ONNX node as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper

from vitis_offload.frontend.lowering.converters import Converters
from vitis_offload.frontend.lowering.expressions import Refused, constant
from vitis_offload.frontend.lowering.resizing import Coordinates

_IR_VERSION = 10


def session(model: Any) -> Any:
    """ONNX Runtime as the judge of what a model means, so with none of its own rewrites."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def evaluate(node: Any, values: Mapping[str, np.ndarray], opset: int) -> list[Any]:
    """The outputs of one node, by ONNX Runtime."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in values.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs)
    opsets = {"": opset} | ({node.domain: 1} if node.domain else {})
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return session(helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)).run(None, dict(values))


@dataclass
class Call:
    op: str
    inputs: Sequence[Any]  # each a Relax expression, an array if it is constant, or None if it is left out
    attrs: dict[str, Any]
    outputs: int
    opset: int
    coordinates: dict[str, Coordinates]

    def given(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def __getitem__(self, index: int) -> Any:
        """An input as a Relax expression."""
        value = self.given(index)
        return constant(value) if isinstance(value, np.ndarray) else value

    def tensors(self) -> list[Any]:
        return [self[index] for index in range(len(self.inputs))]

    def known(self, index: int, name: str, default: Any = None) -> Any:
        """An input that must be constant, as a list."""
        value = self.given(index)
        if value is not None and not isinstance(value, np.ndarray):
            raise Refused(f"its input {name!r} depends on the data, and a bundle needs it fixed")
        return default if value is None or not value.size else value.ravel().tolist()


CONVERTERS = Converters()  # each takes the call
converts = CONVERTERS.register
