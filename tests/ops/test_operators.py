"""Each operator between two convolutions: where it lands, and that all four forms of it agree with PyTorch."""

import numpy as np
import pytest
import torch
import tvm
from support import PROJECT, ZCU104, Net, analyse, import_file, noise
from torch import nn
from torch.nn import functional as F
from tvm import relax

import vitis_offload
from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import dequantize, sqnr
from vitis_offload.pipeline.checks.import_check import compare_with_original
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.quantize.measuring.activations import float_outputs, int8_inputs
from vitis_offload.quantize.quantizer import Quantizer

SHAPE = (1, 8, 10, 12)


def norm():
    layer = nn.BatchNorm2d(8)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.data.uniform_(0.5, 1.5)
    return layer


def in_a_batch(*layers):
    """The channels are two samples."""
    return Net(lambda inner, x: inner(x.reshape(2, 4, 10, 12)).flatten(0, 1)[None], nn.Sequential(*layers))


def as_a_volume(*layers):
    """The channels are four slices."""
    return Net(lambda inner, x: inner(x.reshape(1, 2, 4, 10, 12)).flatten(1, 2), nn.Sequential(*layers))


ON_DPU = {
    "transposed": lambda: nn.ConvTranspose2d(8, 6, 3, 2, 1, output_padding=1, groups=2),
    "transposed depthwise, dilated": lambda: nn.ConvTranspose2d(8, 8, (2, 3), (3, 2), dilation=(1, 2), groups=8),
    "depthwise with a multiplier": lambda: nn.Conv2d(8, 16, 3, 2, groups=8),
    "same padding": lambda: nn.Conv2d(8, 8, 4, padding="same"),
    "reflected padding": lambda: nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect"),
    "zero padding": lambda: nn.Sequential(nn.ZeroPad2d((1, 2, 0, 3)), nn.MaxPool2d(2)),
    "norm and activations alone": lambda: nn.Sequential(
        nn.MaxPool2d(2), nn.ReLU6(), norm(), nn.ReLU(), nn.MaxPool2d(1), nn.LeakyReLU(26 / 256)
    ),
    "hard-swish": nn.Hardswish,
    "SiLU": nn.SiLU,
    "a clamp": nn.Hardtanh,
    "another slope": lambda: nn.LeakyReLU(0.2),
    "a slope over 1": lambda: nn.PReLU(8, 1.5),
    "channel padding": lambda: Net(lambda x: F.pad(x, (0, 1, 0, 0, 2, 3))),
    "long kernel": lambda: nn.Sequential(nn.Conv2d(8, 6, (17, 19), (1, 2), (5, 9), groups=2), nn.ReLU()),
    "long dilated kernel": lambda: nn.Sequential(nn.Upsample((4, 90)), nn.Conv2d(8, 4, (1, 35), dilation=2)),
    "long transposed kernel": lambda: nn.ConvTranspose2d(8, 8, (1, 35), 2, (0, 6)),
    "long depthwise padding": lambda: nn.Conv2d(8, 8, (1, 39), padding=(0, 19), groups=8),
    "large depthwise kernel": lambda: nn.Sequential(nn.Upsample((36, 36)), nn.Conv2d(8, 8, 33, groups=8)),
    "squeeze-excite": lambda: Net(
        lambda fc, x: x * F.hardsigmoid(fc(x.mean((2, 3))))[:, :, None, None], nn.Linear(8, 8)
    ),
    "spatial gate": lambda: Net(lambda x: x * F.hardsigmoid(x.amax(1, keepdim=True))),
    "strip pooling": lambda: Net(lambda x: x + x.mean(3, keepdim=True) - x.amax(2, keepdim=True)),
    "scalars": lambda: Net(lambda x: (2 - x.relu()) / 3 + -x * torch.arange(1.0, 9).view(8, 1, 1) / 8),
    "nearest, any ratio": lambda: nn.Upsample((17, 7)),
    "nearest by a fraction": lambda: nn.Upsample(scale_factor=1.7),
    "bilinear x2": lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
    "bilinear x4": lambda: nn.Upsample(scale_factor=4, mode="bilinear"),
    "bilinear x3": lambda: nn.Upsample(scale_factor=3, mode="bilinear"),
    "bilinear x8 by x5": lambda: nn.Upsample(scale_factor=(8, 5), mode="bilinear"),
    "bilinear by a half": lambda: nn.Upsample(scale_factor=0.5, mode="bilinear"),
    "bilinear up and down": lambda: nn.Upsample((20, 3), mode="bilinear"),
    "bilinear, any ratio": lambda: nn.Upsample((15, 7), mode="bilinear"),
    "aligned corners": lambda: nn.UpsamplingBilinear2d(scale_factor=2),
    "aligned corners, evenly": lambda: nn.UpsamplingBilinear2d((37, 45)),
    "mean and sum over channels": lambda: Net(lambda x: torch.cat([x.mean(1, True), x.relu().sum(1)[:, None] / 4], 1)),
    "mean of everything": lambda: Net(lambda x: x + x.relu().mean((1, 2, 3), True)),
    "maximum over many channels": lambda: Net(lambda c, x: c(x).amax(1, True), nn.Conv2d(8, 136, 1)),
    "channels-last pad and concat": lambda: Net(
        lambda x: F.pad(torch.cat([x.movedim(1, 3), x.movedim(1, 3).relu()], 3), (0, 2, 1, 0, 2, 1)).movedim(3, 1)
    ),
    "batch: convolutions": lambda: in_a_batch(
        nn.Conv2d(4, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 2, 2), nn.SiLU(), nn.Conv2d(8, 4, (2, 1))
    ),
    "batch: transposed": lambda: in_a_batch(nn.ConvTranspose2d(4, 4, 4, 2, 1), nn.ConvTranspose2d(4, 4, 2, 3, 0, 2)),
    "batch: pools": lambda: in_a_batch(
        nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(3, 1, 1, count_include_pad=False), nn.AdaptiveAvgPool2d(4)
    ),
    "batch: gates and pads": lambda: in_a_batch(
        Net(lambda x: x * x.mean((2, 3), True).sigmoid() + x.mean(2, True)), nn.ReflectionPad2d(2)
    ),
    "batch: resizes": lambda: in_a_batch(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Upsample((7, 9))),
    "volume: convolutions": lambda: as_a_volume(
        nn.Conv3d(2, 6, 3, padding=1), nn.BatchNorm3d(6), nn.ReLU(), nn.Conv3d(6, 4, (2, 3, 1), (2, 2, 1), (1, 0, 0))
    ),
    "volume: depthwise": lambda: as_a_volume(nn.Conv3d(2, 2, 3, padding=(2, 1, 1), dilation=(2, 1, 1), groups=2)),
    "volume: pools": lambda: as_a_volume(
        nn.Conv3d(2, 2, 1), nn.MaxPool3d(3, (1, 2, 2), 1), nn.AvgPool3d((2, 1, 2), padding=(1, 0, 0))
    ),
    "broadcast": lambda: nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Upsample((5, 6), mode="bilinear")),
    "ceil mode": lambda: nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True)),
    "padding not counted": lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False),
    "uneven pools": lambda: nn.Sequential(nn.AdaptiveAvgPool2d((7, 5)), nn.AdaptiveMaxPool2d(3)),
    "large pool": lambda: nn.Sequential(nn.Upsample((37, 263)), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
    "shuffle and split": lambda: Net(lambda x: torch.cat(F.channel_shuffle(x.relu(), 2).split([3, 5], 1)[::-1], 1)),
    "focus": lambda: Net(lambda x: torch.cat([x[..., ::2, ::2], x[..., 1::2, 1::2]], 1)),
    "pixel unshuffle": lambda: nn.PixelUnshuffle(2),
    "concat of rows": lambda: Net(lambda x: torch.cat([x, x.relu()], 2)),
    "permutes that cancel": lambda: Net(
        lambda fc, x: fc(x.permute(0, 2, 3, 1)).relu().permute(0, 3, 1, 2), nn.Linear(8, 5)
    ),
    "one dimension": lambda: Net(
        lambda c, x: F.max_pool1d(c(x.flatten(2)), 2)[..., None], nn.Conv1d(8, 8, 3, dilation=2)
    ),
    "dense past the channel limit": lambda: nn.Sequential(
        nn.Upsample(scale_factor=3), nn.Flatten(), nn.Linear(8640, 8), nn.Unflatten(1, (8, 1, 1))
    ),
}
# name: (the module, its operator, words of the reason)
ON_CPU = {
    "cubic, by a fraction": (lambda: nn.Upsample((15, 12), mode="bicubic"), "resample", "do not repeat"),
    "kernel": (lambda: nn.Conv2d(8, 8, (1, 257), padding=(0, 128)), "nn.conv2d", "kernel size 257 is over 256"),
    "exp": (lambda: Net(torch.exp), "exp", "grows too fast"),
    "pole": (lambda: Net(lambda x: 1 / (x - 70 / 3)), "divide", "not finite"),
    "threshold": (lambda: nn.Threshold(0.1, 0), "where", "jumps"),
    "attention": (lambda: Net(lambda x: x @ x.transpose(2, 3)), "matmul", "are not heads along the channels"),
    "transpose": (lambda: Net(lambda x: x.transpose(1, 3)), "permute_dims", "exchanging channels and pixels"),
    "softmax": (lambda: nn.Softmax(1), "nn.softmax", "no engine for softmax"),
    "softmax over rows": (lambda: Net(lambda x: x * x.softmax(2)), "nn.softmax", "not the channels of a map"),
}


def sandwich(middle):
    return nn.Sequential(nn.Conv2d(8, 8, 1), middle, nn.Conv2d(middle.eval()(torch.zeros(SHAPE)).shape[1], 4, 1)).eval()


def float_error(analysis, tmp_path):
    model, examples = (
        HostModel(analysis.partition, analysis.imported.input_names, tmp_path / "main.so"),
        analysis.model.examples,
    )
    return compare_with_original(analysis.imported.output_names, analysis.model.run(*examples), model.bound()(examples))


@pytest.mark.parametrize("name", ON_DPU)
def test_on_the_dpu(name):
    model = sandwich(ON_DPU[name]())
    partition = analyse(model, SHAPE).partition
    assert not partition.cpu_ops
    ((graph,), x) = [subgraph.graph for subgraph in partition.subgraphs], noise((8, *SHAPE[1:]))
    wanted = model(torch.tensor(x[:1])).detach().numpy().transpose(0, 2, 3, 1).ravel()
    batch = [x.transpose(0, 2, 3, 1)]
    assert sqnr(wanted, float_outputs(graph, [batch[0][:1]])[0].ravel()) > 100
    quantizer = Quantizer(graph)
    for index in range(len(x)):
        quantizer.observe([batch[0][index : index + 1]])
    int8 = quantizer.finish(lambda _: None).graph
    inputs = int8_inputs(int8, batch)
    (result,) = int8.reference(*inputs)
    assert sqnr(wanted, dequantize(result, int8.outputs[0].fix).ravel()) > 26
    verify(compile_graph(int8, ZCU104).program, {int8.inputs[0].name: inputs[0]}, {int8.outputs[0].name: result})


@pytest.mark.parametrize("name", ON_CPU)
def test_on_the_cpu_with_a_reason(name, tmp_path, free_trips):
    make, op, reason = ON_CPU[name]
    analysis = analyse(sandwich(make()), SHAPE)
    assert len(analysis.partition.subgraphs) == 2
    (found,) = (entry for entry in analysis.report()["cpu_ops"] if entry["op"] == op)
    assert reason in found["reason"] and found["path"] == "1" and found["way_out"] and 0 < found["estimated_share"] < 1
    assert float_error(analysis, tmp_path) < 1e-5


def test_the_partitioned_module_is_plain_relax_that_matches_pytorch(free_trips):
    names = (
        "transposed",
        "spatial gate",
        "bilinear x2",
        "padding not counted",
        "pixel unshuffle",
        "zero padding",
        "broadcast",
        "hard-swish",
        "SiLU",
        "a clamp",
        "a slope over 1",
    )
    branches = [sandwich(ON_DPU[name]()) for name in names] + [sandwich(nn.PixelShuffle(2)), sandwich(Net(torch.sin))]
    model, x = Net(lambda *layers: [branch(layers[-1]) for branch in layers[:-1]], *branches), noise(SHAPE)
    module = vitis_offload.partition(model, (torch.tensor(x),), "DPUCZDX8G-kv260")
    assert {name.name_hint for name in module.functions} == {"main", "vitis_ai_0", "vitis_ai_1"}
    assert "conv2d" not in module["main"].script() and "conv2d" in module["vitis_ai_0"].script()
    outputs = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"](tvm.runtime.tensor(x))
    for wanted, got in zip(model(torch.tensor(x)), outputs, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.detach().numpy(), atol=1e-5)


def test_fallback_kernels_match_pytorch(tmp_path):
    layers = [
        nn.Conv2d(8, 8, 3, 2, 2, 2, groups=8),
        nn.Conv2d(8, 13, (3, 2), padding=1),
        nn.ConvTranspose2d(13, 7, 3, 2, 1, 1),
        nn.Linear(14, 19),
    ]
    analysis = analyse(nn.Sequential(*layers, nn.Flatten(), nn.Linear(1330, 5)), SHAPE, keep_on_cpu=["*"])
    assert not analysis.partition.subgraphs
    assert float_error(analysis, tmp_path) < 1e-5


def test_the_fingerprint_decides():
    argmax, leaky = Net(lambda c, x: c(x).argmax(1), nn.Conv2d(8, 8, 1)), sandwich(nn.LeakyReLU(26 / 256))
    assert not analyse(argmax, SHAPE).partition.cpu_ops
    (refusal,) = analyse(argmax, SHAPE, target=resolve_target("zcu104@2.5")).partition.cpu_ops.values()
    assert "lacks argmax" in refusal.reason
    for target, kinds in ((ZCU104, ["conv"]), (Target(0x101000046010407), ["conv", "scale", "add"])):
        (subgraph,) = analyse(leaky, SHAPE, target=target).partition.subgraphs
        assert [layer.kind for layer in subgraph.graph.layers] == ["input", *kinds, "conv"]


def test_a_region_without_a_convolution_stays_on_the_cpu():
    partition = analyse(nn.Sequential(nn.Conv2d(8, 8, 1), Net(torch.sin), nn.MaxPool2d(2)), SHAPE).partition
    assert len(partition.subgraphs) == 1
    assert "no convolution" in {node.op: refusal.reason for node, refusal in partition.cpu_ops.items()}["nn.max_pool2d"]


def test_a_last_resize_stays_exact_and_a_norm_keeps_its_mean():
    last = analyse(nn.Sequential(nn.Conv2d(8, 8, 1), nn.Upsample(scale_factor=8, mode="bilinear")), SHAPE).partition
    assert [node.op for node in last.cpu_ops] == ["resize"]
    length = sandwich(Net(lambda x: x / x.square().sum(1, True).sqrt()))
    assert "sum" in [node.op for node in analyse(length, SHAPE, attention="cpu").partition.cpu_ops]


def test_a_batch_keeps_its_activations_fused_and_is_copied_once_between_convolutions():
    model = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))
    (subgraph,) = analyse(model, (3, 8, 6, 6)).partition.subgraphs
    assert [layer.kind for layer in subgraph.graph.layers[1:]] == ["resample", "conv"] * 2 + ["resample"]


def test_a_maximum_over_channels_needs_no_argmax():
    model, old = sandwich(Net(lambda x: x.amax(1, True))), resolve_target("zcu104@2.5")
    (subgraph,) = analyse(model, SHAPE, target=old).partition.subgraphs
    x = noise(SHAPE)
    (got,) = float_outputs(subgraph.graph, [x.transpose(0, 2, 3, 1)])
    assert sqnr(model(torch.tensor(x)).detach().numpy().transpose(0, 2, 3, 1), got) > 100


def test_taps_that_meet_only_padding_are_dropped():
    (subgraph,) = analyse(nn.Conv2d(8, 8, 3, padding=11, dilation=11), SHAPE).partition.subgraphs
    assert subgraph.graph.outputs[0].size == (1, 3)


def test_rewrites_that_change_the_function_are_suggested_and_need_allowing():
    convs = [nn.Conv2d(8, 8, 3, padding=4, dilation=4) for _ in range(4)]
    model = nn.Sequential(
        convs[0], nn.SiLU(), convs[1], nn.Sigmoid(), convs[2], nn.LeakyReLU(0.1), convs[3], nn.Sigmoid()
    )
    slow = nn.Sequential(convs[0], *(layer for _ in range(8) for layer in (nn.LeakyReLU(0.1), nn.Conv2d(8, 8, 1))))
    report = analyse(slow, (1, 8, 40, 40)).report()
    assert len(report["subgraphs"]) == 1
    assert [
        entry["estimated_ms_saved"] > 0 for entry in report["suggestions"] if entry["allow"] == ["leaky-slope"]
    ] == [True]
    allowed = analyse(
        model, SHAPE, allow=["silu-to-hardswish,sigmoid-to-hardsigmoid", "leaky-slope", "cap-dilation=3"]
    ).partition
    assert [node.op for node in allowed.cpu_ops] == ["sigmoid"]  # the last one gains nothing, and stays exact
    assert {layer.dilation for layer in allowed.subgraphs[0].graph.layers if layer.kind == "conv"} == {(3, 3)}
    with pytest.raises(OffloadError, match="Unknown rewrite"):
        analyse(model, SHAPE, allow=["gelu"])


def test_keep_on_cpu():
    model = nn.Sequential(nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU()), nn.Conv2d(8, 8, 1))
    partition = analyse(model, SHAPE, keep_on_cpu=["0"]).partition
    assert {node.origin for node in partition.cpu_ops} == {"0.0", "0.1"} and len(partition.subgraphs) == 1
    with pytest.raises(OffloadError, match="matches no module"):
        analyse(model, SHAPE, keep_on_cpu=["head"])


def test_the_operators_page_is_current():
    script = import_file(PROJECT / "scripts" / "operators_page.py")
    assert script["PAGE"].read_text() == script["page"](), "run scripts/operators_page.py"
