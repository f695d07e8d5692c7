"""Recurrent layers, against PyTorch and ONNX Runtime."""

import numpy as np
import pytest
import torch
from comparing import same_as_onnx_runtime, same_as_torch, saved_nodes
from onnx import helper
from support import Net, analyse, noise
from torch import nn

from vitis_offload.errors import OffloadError

pytestmark = pytest.mark.filterwarnings("ignore")  # PyTorch's, of the weights that a recurrent layer keeps in a list
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def test_pytorchs_layers():
    layers = [
        nn.LSTM(4, 5, 2, bidirectional=True),
        nn.LSTM(4, 9, 2, bias=False, batch_first=True, proj_size=3),
        nn.GRU(4, 17, 2, batch_first=True, bidirectional=True, dropout=0.5),
        nn.RNN(4, 6),
        nn.RNN(4, 6, nonlinearity="relu", bias=False, bidirectional=True),
    ]
    same_as_torch(Net(lambda *given: [layer(given[-1]) for layer in given[:-1]], *layers), 3 * noise((7, 3, 4)))


def test_a_state_from_the_caller_and_no_batch():
    def forward(lstm, gru, x, hidden, cells):
        return lstm(x, (hidden, cells)), lstm(1000 * x, (hidden, hidden)), gru(x[:1], hidden)

    model = Net(forward, nn.LSTM(4, 5, 2), nn.GRU(4, 5, 2))
    same_as_torch(model, noise((6, 4)), noise((2, 5), 1), noise((2, 5), 2))


@pytest.mark.parametrize("saved", [False, True])
def test_the_graph_does_not_grow_with_the_steps_but_the_estimate_does(saved, tmp_path):
    def partition(steps):
        model = Net(lambda gru, x: gru(x)[0], nn.GRU(32, 64, batch_first=True)).eval()
        if saved:
            torch.export.save(torch.export.export(model, (torch.zeros(1, steps, 32),)), model := tmp_path / "m.pt2")
        return analyse(model, (1, steps, 32)).partition

    short, long = partition(4), partition(times := 16 if saved else 4000)
    assert len(short.source.nodes()) == len(long.source.nodes())
    assert [sub.graph.multiplications for sub in long.subgraphs] == [times * 32 * 3 * 64]
    brief, lengthy = (next(ms for node, ms in x.milliseconds.items() if node.op == "gru") for x in (short, long))
    assert lengthy == pytest.approx(brief * times / 4) and brief > 4 * 64 * 3 * 64 * 4e-6  # 4 ns for each weight read


def test_packed_sequences_are_refused():
    model = Net(lambda gru, x: gru(nn.utils.rnn.pack_padded_sequence(x, [5, 3]))[1], nn.GRU(4, 4))
    with pytest.raises(OffloadError, match="packs its sequences"):
        analyse(model, (5, 2, 4))


def onnx_layer(op, name, directions=1, more=(), **attributes):
    """On 6 steps of 3 samples of 4 values. Its node, and its constants."""
    rows, seed = GATES[op] * 5, len(name)
    shapes = {"w": (directions, rows, 4), "r": (directions, rows, 5), "b": (directions, 2 * rows)}
    constants = {f"{key} {name}": noise(shape, seed) / 2 for key, shape in shapes.items()}
    outputs = [f"y{index} {name}" for index in range(3 if op == "LSTM" else 2)]
    return helper.make_node(op, ["x", *constants, *more], outputs, hidden_size=5, **attributes), constants


def test_onnxs_layers(tmp_path):
    both = {"directions": 2, "direction": "bidirectional"}
    layers = [
        onnx_layer("LSTM", "plain"),
        onnx_layer("LSTM", "padded", more=["lengths", "state", "state"], **both),
        onnx_layer("LSTM", "bent", activations=["Sigmoid", "Relu", "Tanh"]),
        onnx_layer("GRU", "as in the paper", more=["lengths", "state"], **both),
        onnx_layer("GRU", "as in PyTorch", direction="reverse", linear_before_reset=1),
        onnx_layer("RNN", "rectified", activations=["Relu", "Relu"], **both),
    ]
    constants = {name: value for _, own in layers for name, value in own.items()}
    constants |= {"lengths": np.array([6, 2, 4], np.int32), "state": noise((2, 3, 5))}
    same_as_onnx_runtime(saved_nodes(tmp_path, [node for node, _ in layers], (6, 3, 4), constants), noise((6, 3, 4)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"more": ["", "", "", "p"]}, "it sets peepholes"),
        ({"clip": 1.0}, "it sets clip"),
        ({"activations": ["Sigmoid", "Softsign", "Tanh"]}, "its activation is softsign"),
    ],
)
def test_unusual_onnx_layers_are_refused(options, cause, tmp_path):
    node, constants = onnx_layer("LSTM", "odd", **options)
    with pytest.raises(OffloadError, match=f"LSTM cannot be imported: {cause}"):
        analyse(saved_nodes(tmp_path, [node], (6, 3, 4), constants | {"p": noise((1, 15))}))
