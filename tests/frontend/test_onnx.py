"""ONNX files as exporters and converters write them, against PyTorch or ONNX Runtime."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from importing import assert_same, imported_outputs
from onnx import TensorProto, helper, numpy_helper
from support import PROJECT, Net, analyse, command, noise, shared
from torch import nn
from torch.nn import functional as F

from vitis_offload.errors import OffloadError

SHAPE = (1, 4, 7, 9)
node = helper.make_node
pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's


def saved(path, nodes, opset=17, kind=TensorProto.FLOAT, **constants):
    """The nodes read "x". Each value whose name starts with "y" is an output."""
    outputs = [helper.make_tensor_value_info(y, kind, None) for n in nodes for y in n.output if y.startswith("y")]
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "test", [helper.make_tensor_value_info("x", kind, SHAPE)], outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path / "m.onnx")
    return path / "m.onnx"


def check(path):
    x = 2 * noise(SHAPE)
    analysis, outputs = imported_outputs(path, x)
    session = onnxruntime.InferenceSession(path)
    for port, actual, expected in zip(session.get_outputs(), outputs, session.run(None, {"x": x}), strict=True):
        assert_same(actual, expected, port.name)
    return analysis


def test_resizes(tmp_path):
    nodes = [
        node("Resize", ["x", "", *size], [f"y {mode} {where} {size}"], mode=mode, coordinate_transformation_mode=where)
        for mode in ("nearest", "linear")
        for where in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        for size in (["scales"], ["", "sizes"])
    ]
    check(saved(tmp_path, nodes, scales=np.float32([1, 1, 2.5, 0.7]), sizes=np.int64([1, 4, 1, 13])))


@pytest.mark.parametrize(("opset", "op"), [(9, "Upsample"), (10, "Resize")])
def test_old_opsets_keep_their_meaning(opset, op, tmp_path):
    nodes = [node(op, ["x", "scales"], [f"y {mode}"], mode=mode) for mode in ("nearest", "linear")]
    nodes += [node(name, ["x"], [f"y {name}"], axis=2) for name in ("Softmax", "LogSoftmax", "Hardmax")]
    nodes += [node("Clip", ["x"], ["y clip"], max=1.0), node("Pad", ["x"], ["y pad"], pads=[0, 0, 1, 0] * 2, value=2.0)]
    check(saved(tmp_path, nodes, opset, scales=np.float32([1, 1, 2.5, 2 if opset == 9 else 0.6])))


def test_automatic_pads(tmp_path):
    nodes = [node("ConvTranspose", ["x", "w"], ["y shape"], strides=[2, 2], output_shape=[15, 18])]
    for pad in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        options = {"auto_pad": pad, "strides": [2, 3], "kernel_shape": [4, 3]}
        nodes += [node(op, ["x", "w"], [f"y {op} {pad}"], **options) for op in ("Conv", "ConvTranspose")]
        nodes += [node(op, ["x"], [f"y {op} {pad}"], **options) for op in ("MaxPool", "AveragePool")]
    assert check(saved(tmp_path, nodes, w=noise((4, 4, 4, 3)))).partition.subgraphs


def test_activations(tmp_path):
    plain = ("Sigmoid", "Tanh", "Softplus", "Softsign", "Mish", "HardSwish", "Selu", "Gelu")
    nodes = [node(op, ["x"], [f"y {op}"]) for op in plain] + [node("PRelu", ["x", "slopes"], ["y"])]
    nodes += [node(op, ["x"], [f"y {op}"], alpha=0.3) for op in ("Elu", "Celu", "LeakyRelu", "HardSigmoid")]
    check(saved(tmp_path, nodes, 20, slopes=noise((4, 1, 1))))


@pytest.mark.parametrize("opset", [9, 11, 13, 20])
def test_shape_arithmetic_with_free_sizes(opset, tmp_path):
    def forward(conv, rnn, x):
        low, high = conv(x).chunk(2, 1)
        rows = F.interpolate(low * high, scale_factor=2.0).permute(0, 3, 1, 2).reshape(x.size(0), x.size(3) * 2, -1)
        return rows[..., -1], rows[:, :, : x.size(2) // 2].softmax(1), rnn(low.mean(2).permute(2, 0, 1))[0]

    model, path = Net(forward, nn.Conv2d(4, 6, 1), nn.LSTM(3, 2, bidirectional=True)).eval(), tmp_path / "m.onnx"
    free = {"dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}} if opset > 9 else {}
    example = torch.zeros((1, 4, 5, 5) if free else SHAPE)
    torch.onnx.export(model, (example,), path, dynamo=False, opset_version=opset, input_names=["x"], **free)
    assert check(path).partition.subgraphs


def test_half_precision_is_read_as_float32(tmp_path):
    weights = noise((4, 4, 1, 1)).astype(np.float16)
    path, x = saved(tmp_path, [node("Conv", ["x", "w"], ["y"])], kind=TensorProto.FLOAT16, w=weights), noise(SHAPE)
    analysis, (y,) = imported_outputs(path, x)
    assert_same(y, F.conv2d(torch.tensor(x), torch.tensor(weights).float()))
    assert analysis.partition.subgraphs and "half precision" in analysis.model.warnings[0]


def test_weights_in_a_file_of_their_own(tmp_path):
    path = saved(tmp_path, [node("Conv", ["x", "w"], ["y"])], w=noise((4, 4, 3, 3)))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data", size_threshold=0)
    check(path)
    (tmp_path / "m.data").unlink()
    with pytest.raises(OffloadError, match=r"m\.data"):
        analyse(path)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("RandomNormal", [], ["r"], shape=[9]), node("Add", ["x", "r"], ["y"])], "RandomNormal.*random numbers"),
        ([node("NonZero", ["x"], ["n"], "find"), node("Cast", ["n"], ["y"], to=1)], "NonZero 'find'.*on the data"),
    ],
)
def test_refusals_name_the_operator(nodes, message, tmp_path):
    with pytest.raises(OffloadError, match=message):
        analyse(saved(tmp_path, nodes))


@pytest.mark.slow
def test_every_trained_model_imports():
    paths = sorted(shared("trained").glob("*.onnx"))
    assert len(paths) >= 14
    for path in paths:
        assert analyse(path, *[(1, 3, 96, 128)] * ("ppocr" in path.name)).partition.subgraphs


@pytest.mark.slow
def test_the_node_tests_of_operators_that_we_convert_ourselves():
    chosen = "resize|conv(transpose)?_|pool|argmax|slice|gather|scatter|_pad"
    assert " right " in command([sys.executable, PROJECT / "scripts" / "onnx_nodes.py", chosen]).stdout
