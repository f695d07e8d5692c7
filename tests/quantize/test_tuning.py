"""--effort max."""

import numpy as np
import pytest
import torch
from support import Net, analyse, build_on_noise, noise
from torch import nn
from torch.nn import functional as F

from vitis_offload.fixedpoint import dequantize
from vitis_offload.graph.store import load_graph
from vitis_offload.quantize import quantizer, tuning
from vitis_offload.quantize.activations import float_outputs, int8_inputs, output_sqnr, to_numpy, to_torch
from vitis_offload.quantize.original import Original
from vitis_offload.quantize.trainable import Trainable

SHAPE = (1, 3, 16, 16)


@pytest.fixture
def model():
    def forward(stem, depthwise, gate, head, x):
        x = F.silu(stem(x))
        y = x + F.relu6(depthwise(x))
        y = y * F.hardsigmoid(gate(y.mean((2, 3), keepdim=True)))
        return head(torch.cat([F.max_pool2d(x, 2), F.avg_pool2d(y, 2)], 1))

    convs = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 8, 1), nn.Conv2d(16, 4, 1)
    return Net(forward, *convs)


def plainly_rounded(model, batch):
    (subgraph,) = analyse(model, SHAPE).partition.subgraphs
    steps = quantizer.Quantizer(subgraph.graph)
    steps.observe(batch)
    return steps.finish(lambda _: None)


def test_training_sees_the_integers_of_the_dpu(model):
    batch = [noise((1, 16, 16, 3))]
    graph = plainly_rounded(model, batch).graph
    student = Trainable(graph, torch.device("cpu"))
    (wanted,) = graph.reference(*int8_inputs(graph, batch))
    assert np.array_equal(to_numpy(student([to_torch(batch[0])])[0])[0], dequantize(wanted, graph.outputs[0].fix))
    assert np.array_equal(student.result().reference(*int8_inputs(graph, batch))[0], wanted)


def test_tuning_mends_damage_on_samples_that_it_did_not_see(model):
    batch = [noise((16, 16, 16, 3))]
    rounded, judges = plainly_rounded(model, batch), [batch[0][-4:]]
    head = rounded.graph.outputs[0]
    head.weights = (head.weights.astype(int) + 2).clip(-128, 127).astype(np.int8)
    unseen = [np.concatenate([batch[0][:-4], np.full_like(judges[0], np.nan)])]
    tuned = tuning.tune(rounded.graph, unseen, Original(rounded.exact, unseen), 4, lambda _: None)
    before, after = (output_sqnr(x, judges, float_outputs(rounded.exact, judges)) for x in (rounded.graph, tuned))
    assert after > before + 3


def test_tuning_that_hurts_is_undone(model, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_STEPS", 4)
    monkeypatch.setattr(tuning, "_RATE", 30.0)
    full, most = (build_on_noise(model, [SHAPE], tmp_path / effort, effort=effort) for effort in ("full", "max"))
    (subgraph,) = most.report["subgraphs"]
    assert (subgraph["steps"][-1]["step"], subgraph["steps"][-1]["kept"]) == ("fine-tune", False)
    ours, theirs = (load_graph(x.path / "host" / "vitis_ai_0.int8.npz").outputs[0] for x in (most, full))
    assert np.array_equal(ours.weights, theirs.weights)
