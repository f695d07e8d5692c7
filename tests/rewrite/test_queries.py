"""The rewrites around a detector's queries: masks, stacks, gathers and position codes."""

import numpy as np
import pytest
import torch
from support import Net, analyse, noise
from torch import nn

from vitis_offload.ops import Attention
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.rewrite import gathers

TOKENS = (1, 40, 16)


def rewritten(function, count, folder):
    """The partition of a model with so many dense layers, once it has given PyTorch's outputs."""
    torch.manual_seed(0)
    analysis, x = analyse(Net(function, *(nn.Linear(16, 16) for _ in range(count))).eval(), TOKENS), noise(TOKENS)
    run = HostModel(analysis.partition, analysis.imported.input_names, folder / "cpu.so").bound()
    np.testing.assert_allclose(run([x])[0], analysis.model.run(x)[0], atol=1e-5)
    return analysis.partition


def on_cpu(partition):
    return [node.op for node in partition.cpu_ops if node.op != "reshape"]


def shapes(partition, op):
    return [node.shape for node in partition.source.nodes() if node.op == op]


@pytest.mark.parametrize("hidden", [0, 5])
def test_a_constant_mask_splits_nothing(hidden, tmp_path):
    mask = (torch.arange(40) < hidden)[:, None]
    partition = rewritten(lambda a, b, x: b(a(x).masked_fill(mask, 0)), 2, tmp_path)
    assert not on_cpu(partition) and len(shapes(partition, "multiply")) == bool(hidden)


def test_a_mask_that_may_hide_a_nan_stays(tmp_path):
    mask = (torch.arange(40) < 5)[:, None]
    assert shapes(rewritten(lambda a, x: (a(x).abs() - 9 * mask).log().masked_fill(mask, 0), 1, tmp_path), "where")


@pytest.mark.parametrize(("pick", "dense"), [(lambda x: x[:, -1], 1), (lambda x: x[:, :, 3], 2)])
def test_only_the_used_part_of_a_stack_is_made(pick, dense, tmp_path):
    partition = rewritten(lambda a, b, x: pick(torch.stack([a(x), b(x)], 1)), 2, tmp_path)
    assert len(shapes(partition, "matmul")) == dense


@pytest.mark.parametrize(("worth", "rows"), [(1, 6), (1e9, 40)])
def test_anchors_are_added_to_the_picked_rows_alone(worth, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(gathers, "_WORTH_A_TRIP", worth)
    anchors = torch.rand(1, 40, 8)

    def queries(score, box, later, x):
        best, deltas = score(x).amax(2).topk(6)[1], box(x)
        boxes = torch.cat([deltas[..., :8] + anchors, deltas[..., 8:].exp() * anchors], 2)
        return later(boxes.gather(1, best[..., None].expand(-1, -1, 16)))

    partition = rewritten(queries, 3, tmp_path)
    assert sorted(shapes(partition, "matmul")) == [(6, 16), (rows, 16), (40, 16)]
    assert shapes(partition, "exp") == [(1, 6, 8)] and not shapes(partition, "gather_elements")


def test_a_position_code_is_one_operator(tmp_path):
    periods = 100 ** (torch.arange(16) // 2 / 8)

    def code(dense, x):
        angles = [place[..., None] * 6.28 / periods for place in dense(x)[..., :2].unbind(2)]
        return torch.cat([torch.stack([a[..., ::2].sin(), a[..., 1::2].cos()], 3).flatten(2) for a in angles[::-1]], 2)

    assert on_cpu(rewritten(code, 1, tmp_path)) == ["position_code"]


def test_attention_over_learned_values_is_on_the_dpu(tmp_path):
    values = torch.rand(1, 2, 40, 8)

    def attend(query, key, last, x):
        q, k = (layer(x).view(1, 40, 2, 8).transpose(1, 2) for layer in (query, key))
        return last(((q @ k.transpose(2, 3)).softmax(3) @ values).transpose(1, 2).flatten(2))

    partition = rewritten(attend, 3, tmp_path)
    assert not on_cpu(partition) and partition.subgraphs[0].graph.of(Attention)
