"""Small detectors with deformable attention, whose CPU part reads the DPU's int8 where it lies."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from boards import emulated
from deformable_detectors import KINDS, built
from support import command

import vitis_offload
from vitis_offload.ops import Attention
from vitis_offload.pipeline.execution import HostModel

FRAME = cv2.resize(np.random.default_rng(5).integers(0, 256, (3, 4, 3), np.uint8), (101, 70))
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This bundle was built with --accept-loss")]


@pytest.mark.parametrize(("kind", "layers"), [("rt_detr", 2), ("rf_detr", 1)])
def test_attention_is_on_the_dpu_and_no_map_is_converted(kind, layers):
    partition = built(kind)[1].partition
    first, *decoder = partition.subgraphs
    assert sum(len(subgraph.graph.of(Attention)) for subgraph in decoder) == layers
    assert [node.op for node in partition.readings].count("sum") == layers
    assert partition.converted_whole.isdisjoint(first.output_keys)
    assert not {"matmul", "where", "sin", "nn.layer_norm"} & {node.op for node in partition.cpu_ops}


@pytest.mark.parametrize("kind", KINDS)
def test_the_int8_route_gives_the_answers_of_converting_everything(kind, tmp_path):
    """Samples are weighed in 16 bits, so a value on the edge between two levels may round the other way."""
    bundle, model = built(kind)
    session, partition = vitis_offload.load(bundle), replace(model.partition)
    partition.readings = {}
    whole, x = HostModel(partition, model.names, tmp_path / "whole.so", model.graphs), session.preprocess(FRAME, "bgr")
    (logits, boxes), seen = whole.recorded([x])
    differences = []

    def answering(name):
        def run(inputs):
            differences.extend((x.astype(int) - wanted).ravel() for x, wanted in zip(inputs, seen[name][0]))
            return seen[name][1]

        return run

    replayed = model.bound({name: answering(name) for name in seen})([x])
    assert all(np.abs(levels).max() <= 1 and np.mean(levels != 0) < 0.01 for levels in differences)
    np.testing.assert_allclose(np.dstack(replayed), np.dstack([logits, boxes]), atol=1e-6)
    ours = session(x)
    assert boxes[..., :2].std(1).min() > 0.01 and np.abs(ours["pred_boxes"] - boxes).mean() < 0.002
    assert np.abs(ours["logits"] - logits).mean() < 0.05 * logits.std()


def test_the_boards_own_code_gives_the_hosts_answers():
    checked = command(["./offload", "check"], env=emulated(), cwd=built("rt_detr")[0].path)
    assert "stood in for by the instruction simulator" in checked.stdout
