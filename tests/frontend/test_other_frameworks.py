"""A file of another framework gets the command that converts it."""

import shlex
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import analyse, command, noise

import vitis_offload
from vitis_offload.errors import OffloadError


@pytest.mark.parametrize(
    ("name", "tool", "given"),
    [
        ("my net.tflite", "--tflite", ["my net.tflite"]),
        ("my net.H5", "load_model", ["my net.H5"]),
        ("my net.keras", "load_model", ["my net.keras"]),
        ("my net.weights", "darknet2any", ["my net.cfg", "my net.weights"]),
        ("my net/saved_model.pb", "--saved-model", ["my net"]),
    ],
)
def test_the_command_names_the_files(tmp_path, name, tool, given):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    with pytest.raises(OffloadError, match="Convert it to ONNX") as refusal:
        vitis_offload.build(tmp_path / name, output=tmp_path / "out")
    line = str(refusal.value).splitlines()[1]
    assert tool in line and {str(tmp_path / x) for x in (*given, "my net.onnx")} <= set(shlex.split(line))


@pytest.mark.parametrize("verb", ["build", "inspect"])
def test_it_comes_before_anything_slow_is_imported(tmp_path, verb):
    (tmp_path / "net.tflite").touch()
    said = command(
        [sys.executable, "-X", "importtime", "-m", "vitis_offload", verb, "net.tflite"], 2, cwd=tmp_path
    ).stderr
    assert "tf2onnx.convert --tflite net.tflite --output net.onnx" in said
    assert not {line.rpartition("|")[2].strip() for line in said.splitlines()} & {"torch", "tvm"}


def test_an_int8_tflite_files_roundings_are_taken_out(tmp_path):
    """As tf2onnx leaves them: a pair with a reshape inside, and half a pair at each end."""
    stored = {"scale": np.float32(0.05), "zero": np.int8(-3), "shape": np.array([1, 64])}
    stored |= {"kernel": noise((4, 3, 2, 2)) / 9, "matrix": noise((64, 5)) / 9}
    steps = [
        ("DequantizeLinear", "scale", "zero"),
        ("Conv", "kernel"),
        ("QuantizeLinear", "scale", "zero"),
        ("Reshape", "shape"),
        ("DequantizeLinear", "scale", "zero"),
        ("MatMul", "matrix"),
        ("QuantizeLinear", "scale", "zero"),
    ]
    nodes = [helper.make_node(op, [f"v{at}", *more], [f"v{at + 1}"]) for at, (op, *more) in enumerate(steps)]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.INT8, at) for name, at in (("v0", (1, 3, 5, 5)), ("v7", (1, 5)))
    )
    graph = helper.make_graph(nodes, "net", [x], [y], [numpy_helper.from_array(v, name) for name, v in stored.items()])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), tmp_path / "q.onnx")
    analysis, given = analyse(tmp_path / "q.onnx"), (40 * noise((1, 3, 5, 5))).astype(np.int8)
    (integers,) = onnxruntime.InferenceSession(tmp_path / "q.onnx").run(None, {"v0": given})
    np.testing.assert_allclose(analysis.model.run(given)[0], (integers + 3.0) * 0.05, atol=0.1)
    left = {node.op: refusal.way_out for node, refusal in analysis.partition.cpu_ops.items() if "quantize" in node.op}
    assert left == {"dequantize": "Nothing is needed at a model's input or output."} and analysis.partition.subgraphs
