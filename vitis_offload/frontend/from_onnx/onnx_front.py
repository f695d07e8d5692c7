"""Brings any ONNX model into one form before TVM sees it: fixed shapes, one opset, constants folded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxscript.optimizer
from onnx import TensorProto, helper, numpy_helper

OPSET = 18  # later ones only add operators, types and options
OLD_ROUNDING = "old"  # of a nearest Resize before opset 11: down when it enlarges, up when it shrinks
_FIRST_IR_WITH_FUNCTIONS = 8


def opset_of(proto: Any) -> int:
    return next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), OPSET)


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _graphs(attribute.g)


def in_order(proto: Any) -> Any:
    """With each node after its inputs. ONNX Runtime's own tools leave them otherwise, as in a half-precision export."""
    made = {name: at for at, node in enumerate(proto.graph.node) for name in node.output if name}
    if all(made.get(name, -1) < at for at, node in enumerate(proto.graph.node) for name in node.input):
        return proto
    model = onnxscript.ir.from_proto(proto)
    model.graph.sort()
    return onnxscript.ir.to_proto(model)


def widen_half_precision(proto: Any) -> bool:
    """Makes a model with float16 weights float32 throughout, since only that is quantized. Returns whether it did."""
    graphs = list(_graphs(proto.graph))
    attributes = [(node, attribute) for graph in graphs for node in graph.node for attribute in node.attribute]
    tensors = [tensor for graph in graphs for tensor in graph.initializer] + [a.t for _, a in attributes]
    halves = [tensor for tensor in tensors if tensor.data_type == TensorProto.FLOAT16]
    if not halves or not any(node.op_type in ("Conv", "Gemm", "MatMul") for node in proto.graph.node):
        return False
    for tensor in halves:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for node, attribute in attributes:
        if (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.FLOAT16):
            attribute.i = TensorProto.FLOAT
    for value in (value for graph in graphs for value in (*graph.input, *graph.output, *graph.value_info)):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    return True


def with_exact_sigmoids(original: Any) -> Any:
    """A copy to judge the import by. ONNX Runtime's Sigmoid is far off for the tiny scores that a detector gives."""
    proto = onnx.ModelProto()
    proto.CopyFrom(original)
    for node in [node for node in proto.graph.node if (node.op_type, node.domain) == ("Sigmoid", "")]:
        names = [node.input[0], *(f"{node.output[0]} (step {step})" for step in range(3))]
        for op, source, result in zip(("Neg", "Softplus", "Neg"), names, names[1:]):
            proto.graph.node.append(helper.make_node(op, [source], [result]))  # ONNX Runtime sorts the nodes itself
        node.op_type, node.input[0] = "Exp", names[-1]
    return proto


def _pin(graph: Any, inputs: Mapping[str, np.ndarray]) -> None:
    """Old exporters list the weights as inputs too, and the shapes that a file records may be for another size."""
    del graph.input[:], graph.value_info[:]
    for name, x in inputs.items():
        graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape))
    for output in graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")


def _upgraded(proto: Any) -> Any:
    """ONNX's converter leaves an old Resize with today's defaults, which are not what it meant."""
    old = opset_of(proto)
    proto = onnx.version_converter.convert_version(proto, OPSET)
    for node in (node for graph in _graphs(proto.graph) for node in graph.node):
        if node.op_type == "Resize" and old < 11:
            kept = [attribute for attribute in node.attribute if attribute.name == "mode"]
            meant = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": OLD_ROUNDING}
            del node.attribute[:]
            node.attribute.extend([*kept, *(helper.make_attribute(*item) for item in meant.items())])
    return proto


def simplified(original: Any, inputs: Mapping[str, np.ndarray], more_outputs: Sequence[str] = ()) -> Any:
    proto = onnx.ModelProto()
    proto.CopyFrom(original)
    proto.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in more_outputs)
    proto.ir_version = max(proto.ir_version, _FIRST_IR_WITH_FUNCTIONS)
    _pin(proto.graph, inputs)
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
    if opset_of(proto) < OPSET:
        proto = _upgraded(proto)
    # Only the folding: the optimizer's rewrite rules would merge layers and lose their names.
    model = onnxscript.ir.from_proto(proto)
    onnxscript.optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=_should_fold)
    onnxscript.optimizer.remove_unused_nodes(model)
    return onnxscript.ir.to_proto(model)


def _should_fold(node: Any) -> bool | None:
    """None leaves it to the optimizer, which passes over large tensors. The importer has ONNX Runtime do those."""
    return {"ConstantOfShape": True, "Resize": False}.get(node.op_type) if len(node.outputs) == 1 else False
