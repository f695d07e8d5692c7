"""A model, imported and partitioned but still in float, beside its original."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from support import analyse
from torch.utils import _pytree as pytree

from vitis_offload.pipeline.execution import HostModel


def _compared(model, inputs, expected):
    analysis = analyse(model, *inputs)
    with tempfile.TemporaryDirectory() as folder:
        actual = HostModel(analysis.partition, analysis.imported.input_names, Path(folder, "model.so")).bound()(inputs)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), index
        np.testing.assert_allclose(ours, theirs, 1e-4, 2e-5 * np.abs(theirs).max(), err_msg=f"output {index}")
    return analysis


def same_as_torch(model, *inputs):
    with torch.no_grad():
        expected = pytree.tree_leaves(model.eval()(*map(torch.tensor, inputs)))
    return _compared(model, inputs, [y.numpy() for y in expected])


def same_as_onnx_runtime(path, x):
    return _compared(path, [x], onnxruntime.InferenceSession(path).run(None, {"x": x}))


def saved_nodes(folder, nodes, shape, constants, opset=17):
    """The nodes read "x", and all that they give are outputs."""
    outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None) for node in nodes for y in node.output]
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "test", [x], outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), folder / "m.onnx")
    return folder / "m.onnx"
