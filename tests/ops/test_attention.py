"""Attention, products and norms, however they are spelled: on the DPU, with PyTorch's function, and close in int8."""

import math

import numpy as np
import pytest
import torch
from support import ZCU104, Net, analyse, noise
from torch import nn
from torch.nn import functional as F
from torchvision.models.swin_transformer import PatchMerging, SwinTransformerBlock

from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.target import size_name
from vitis_offload.fixedpoint import dequantize, sqnr
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import Attention, Input, Norm
from vitis_offload.quantize.measuring.activations import float_outputs, int8_inputs
from vitis_offload.quantize.quantizer import Quantizer

SHAPE = (1, 16, 6, 8)
MASK = torch.ones(48, 48).tril().bool()
BIAS = 2 * torch.tensor(noise((2, 48, 48)))


def tokens(function, *layers):
    """On (1, 48, 16)."""
    return Net(lambda *x: function(*x[:-1], x[-1].flatten(2).mT).mT.reshape(SHAPE), *layers)


def heads(function):
    """On queries, keys and values of (1, 2, 48, 8)."""

    def forward(qkv, x):
        q, k, v = (3 * qkv(x)).view(1, 48, 3, 2, 8).permute(2, 0, 3, 1, 4)
        return function(q, k, v).transpose(1, 2).flatten(2)

    return tokens(forward, nn.Linear(16, 48))


def varied(norm):
    for parameter in norm.parameters():
        parameter.data.uniform_(0.5, 1.5)
    return norm


def last(module):
    return Net(lambda inner, x: inner(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), module)


def channels_first_norm(x):
    mean = x.mean(1, keepdim=True)
    return (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-6)


def from_moments(x):
    mean = x.mean((2, 3), keepdim=True)
    return (x - mean) * (x.square().mean((2, 3), keepdim=True) - mean * mean + 1e-3) ** -0.5


def on_a_grid(x):
    """Each window has pixels that lie 2 apart, as in MaxViT."""
    x = x.reshape(32, 3, 2, 4, 2).permute(2, 4, 1, 3, 0).reshape(4, 12, 32).relu()
    return F.scaled_dot_product_attention(x, x, x).reshape(2, 2, 3, 4, 32).permute(4, 2, 0, 3, 1).reshape(1, 32, 6, 8)


ATTENTION = {
    "written out": lambda: heads(lambda q, k, v: (q @ k.mT / math.sqrt(8)).softmax(-1) @ v),
    "transposed": lambda: heads(lambda q, k, v: (v.mT @ (k @ (q * 0.3).mT).softmax(-2)).mT),
    "einsum": lambda: heads(
        lambda q, k, v: torch.einsum("bhij,bhjd->bhid", torch.einsum("bhid,bhjd->bhij", q / 3, k).softmax(3), v)
    ),
    "a bias": lambda: heads(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, BIAS)),
    "causal": lambda: heads(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)),
    "masked_fill": lambda: heads(lambda q, k, v: (q @ k.mT * 0.3).masked_fill(~MASK, -1e9).softmax(-1) @ v),
    "learned queries": lambda: heads(lambda q, k, v: F.scaled_dot_product_attention(BIAS[None, ..., :8] / 2, k, v)),
    "slices of a norm": lambda: tokens(
        lambda norm, x: F.scaled_dot_product_attention(*norm(x).chunk(2, 2), x), varied(nn.LayerNorm(16))
    ),
    "a grid": lambda: nn.Sequential(nn.Conv2d(16, 32, 1), Net(on_a_grid)),
    "fewer keys": lambda: heads(lambda q, k, v: F.scaled_dot_product_attention(q, k[:, :, :20], v[:, :, :20])),
    "one head of keys": lambda: heads(lambda q, k, v: (q @ k[:, :1].mT / 3).softmax(-1) @ v[:, :1]),
    "MultiheadAttention": lambda: tokens(
        lambda mha, x: mha(4 * x, 4 * x, x, need_weights=False)[0], nn.MultiheadAttention(16, 4, batch_first=True)
    ),
    "shifted windows": lambda: last(nn.Sequential(SwinTransformerBlock(16, 2, [2, 4], [1, 2]), PatchMerging(16))),
}
PRODUCTS = {
    "linear attention": lambda: heads(lambda q, k, v: q.relu() @ (k.relu().mT @ v / 48)),
    "over channels": lambda: tokens(lambda x: x @ (x.mT @ x)),
}
NORMS = {
    "layer": lambda: last(varied(nn.LayerNorm(16))),
    "layer, before a ReLU": lambda: nn.Sequential(last(varied(nn.LayerNorm(16))), nn.ReLU()),
    "layer, far from 0": lambda: nn.Sequential(Net(lambda x: x + 0.7), last(nn.LayerNorm(16))),
    "layer, twice": lambda: last(nn.Sequential(nn.LayerNorm(16), nn.LayerNorm(16), nn.ReLU())),
    "layer, over the whole map": lambda: varied(nn.LayerNorm(SHAPE[1:])),
    "layer, channels first": lambda: Net(channels_first_norm),
    "layer, unbiased": lambda: Net(lambda x: (x - x.mean(1, True)) * (x.var(1, keepdim=True) + 1e-5).rsqrt()),
    "RMS": lambda: last(varied(nn.RMSNorm(16))),
    "group": lambda: varied(nn.GroupNorm(4, 16)),
    "group, as ONNX has it": lambda: Net(lambda x: F.instance_norm(x.reshape(1, 4, -1)).reshape(SHAPE)),
    "instance": lambda: varied(nn.InstanceNorm2d(16, affine=True)),
    "instance, from moments": lambda: Net(from_moments),
}
SOFTMAXES = {
    "softmax": lambda: Net(lambda x: x * (4 * x).softmax(1)),
    "softmax over branches": lambda: Net(
        lambda conv, x: x * conv(x.mean((2, 3), True)).softmax(1), nn.Conv2d(16, 16, 1)
    ),
}
KINDS = {"attention": ATTENTION, "product": PRODUCTS, "norm": NORMS, "softmax": SOFTMAXES}
EVERY = ATTENTION | PRODUCTS | NORMS | SOFTMAXES


def sandwich(middle):
    return nn.Sequential(
        nn.Conv2d(16, 16, 1), middle, nn.Conv2d(middle.eval()(torch.zeros(SHAPE)).shape[1], 4, 1)
    ).eval()


def in_int8(graph, batch):
    quantizer = Quantizer(graph)
    for index in range(len(batch[0])):
        quantizer.observe([x[index : index + 1] for x in batch])
    return quantizer.finish(lambda _: None)


def int8_decibels(graph, int8, sample, target=None):
    inputs = int8_inputs(int8, sample)
    (result,) = int8.reference(*inputs)
    if target:
        given = {layer.name: x for layer, x in zip(int8.inputs, inputs)}
        verify(compile_graph(int8, target).program, given, {int8.outputs[0].name: result})
    return sqnr(float_outputs(graph, sample)[0].ravel(), dequantize(result, int8.outputs[0].fix).ravel())


@pytest.mark.parametrize("name", EVERY)
def test_on_the_dpu(name):
    model, target = sandwich(EVERY[name]()), resolve_target(size_name(list(EVERY).index(name) % 8))
    partition = analyse(model, SHAPE, target=target).partition
    assert not partition.cpu_ops
    ((graph,), x) = [subgraph.graph for subgraph in partition.subgraphs], noise((9, *SHAPE[1:]))
    assert any(name in KINDS.get(layer.kind, ()) for layer in graph.layers)
    batch, wanted = x.transpose(0, 2, 3, 1), model(torch.tensor(x[:1])).detach().permute(0, 2, 3, 1).numpy()
    assert sqnr(wanted.ravel(), float_outputs(graph, [batch[:1]])[0].ravel()) > 90
    assert int8_decibels(graph, in_int8(graph, [batch[1:]]).graph, [batch[:1]], target) > 22


def alone(layer):
    graph = LayerGraph(layer.inputs, [layer])
    for index, each in enumerate(graph.layers):
        each.name = f"layer{index}"
    return graph


@pytest.mark.parametrize(("keys", "size"), [(3, 1), (200, 0.01), (200, 1), (200, 2), (1500, 1)])
def test_flat_and_sharp_rows_of_any_length(keys, size):
    inputs = [Input(shape=(1, count, 16)) for count in (keys, 24, keys)]
    graph = alone(Attention(inputs=inputs, shape=(1, 24, 16), gain=0.25))
    batch = [noise((5, *x.shape), seed) * (size if seed else 1) for seed, x in enumerate(inputs)]
    int8 = in_int8(graph, [x[1:] for x in batch]).graph
    assert int8_decibels(graph, int8, [x[:1] for x in batch], ZCU104) > 21


@pytest.mark.parametrize(("groups", "spread", "stages"), [(0, 1.5, 1), (0, 16, 2), (8, 1.5, 1), (8, 16, 2)])
def test_a_norm_takes_a_rough_stage_where_sizes_differ_much(groups, spread, stages):
    x = Input(shape=(12, 12, 32))
    sizes = np.geomspace(1, spread, 8 if groups else 144).reshape((8, 1, 1, 1) if groups else (12, 12, 1))
    graph, batch = alone(Norm(inputs=[x], shape=x.shape, groups=groups)), noise((8, *x.shape)) * sizes.astype("f4")
    quantized = in_int8(graph, [batch])
    assert len(quantized.exact.outputs[0].stages) == stages
    assert int8_decibels(graph, quantized.graph, [batch[3:4]], ZCU104) > (32 if stages == 1 else 20)


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (lambda: heads(lambda q, k, v: (q @ k.mT + q[..., :1]).softmax(-1) @ v), "logits are not a product"),
        (lambda: Net(lambda x: F.group_norm(torch.cat([x, x]), 4)[:1]), "neither each pixel's"),
    ],
)
def test_what_stays_on_the_cpu_says_why(middle, reason):
    partition = analyse(sandwich(middle()), SHAPE).partition
    assert any(reason in refusal.reason for refusal in partition.cpu_ops.values())
    assert not {"product", "attention", "norm"} & {x.kind for sub in partition.subgraphs for x in sub.graph.layers}


def test_thousands_of_tiny_windows_are_quicker_on_the_cpu():
    def pairs_of_pixels(x):
        x = x.permute(0, 2, 3, 1).reshape(-1, 2, 4)
        return ((x @ x.mT).softmax(-1) @ x).reshape(1, 64, 64, 4).permute(0, 3, 1, 2)

    model = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), Net(pairs_of_pixels), nn.Conv2d(4, 4, 3))
    assert any("would take longer" in x.reason for x in analyse(model, (1, 4, 64, 64)).partition.cpu_ops.values())


def test_a_norm_or_a_softmax_that_ends_a_model_stays_exact():
    for end, op in ((nn.GroupNorm(2, 16), "nn.group_norm"), (nn.Softmax(1), "nn.softmax")):
        assert [x.op for x in analyse(nn.Sequential(nn.Conv2d(16, 16, 1), end), SHAPE).partition.cpu_ops] == [op]


@pytest.mark.parametrize("patch", [14, 32])
def test_patches_of_any_stride(patch):
    model, shape = nn.Conv2d(3, 8, patch, patch), (1, 3, 66, 99)
    partition, x = analyse(model, shape).partition, noise((4, *shape[1:]))
    (graph,), batch = [subgraph.graph for subgraph in partition.subgraphs], x.transpose(0, 2, 3, 1)
    assert sqnr(model(torch.tensor(x)).detach().permute(0, 2, 3, 1).numpy(), float_outputs(graph, [batch])[0]) > 100
    assert int8_decibels(graph, in_int8(graph, [batch]).graph, [batch[:1]], ZCU104) > 28
