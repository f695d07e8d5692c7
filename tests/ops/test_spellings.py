"""What has no engine of its own and runs on the DPU all the same, as PyTorch and ONNX spell it."""

import io

import numpy as np
import onnx
import pytest
import torch
import tvm
from onnx import helper
from support import Net, analyse, noise
from torch import nn
from torch.nn import functional as F
from torchvision.models.swin_transformer import SwinTransformerBlockV2
from tvm import relax

import vitis_offload
from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.target import size_name
from vitis_offload.fixedpoint import dequantize, sqnr
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import Input, Magnitude
from vitis_offload.pipeline.checks.import_check import compare_with_original
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.quantize.measuring.activations import float_outputs, int8_inputs
from vitis_offload.quantize.quantizer import Quantizer

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter has many
SHAPE = (1, 16, 12, 20)
SCALES = torch.tensor([4.0, 12.0]).view(2, 1, 1)


def halves(function):
    return Net(lambda x: function(*x.chunk(2, 1)))


def in_a_batch(layer):
    return Net(lambda inner, x: inner(x.reshape(2, 8, 12, 20)).flatten(0, 1)[None], layer)


def in_heads(function, *layers):
    """On queries, keys and values of (1, 2, 240, 8)."""

    def forward(qkv, *rest):
        q, k, v = qkv(rest[-1].flatten(2).transpose(1, 2)).view(1, 240, 3, 2, 8).permute(2, 0, 3, 1, 4)
        return function(*rest[:-1], q, k, v).transpose(2, 3).reshape(SHAPE)

    return Net(forward, nn.Linear(16, 48), *layers)


def among_channels(function):
    """On queries, keys and values of (1, 2, 8, 240)."""
    return Net(lambda qkv, x: function(*qkv(x).view(1, 3, 2, 8, 240).unbind(1)).reshape(SHAPE), nn.Conv2d(16, 48, 1))


def cosines(q, k):
    return F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).transpose(2, 3)


def by_hand(logits):
    weights = (logits - logits.max(-1, keepdim=True)[0]).exp()
    return weights / weights.sum(-1, keepdim=True)


def gdn(function, floor=1.0):
    mix = nn.Conv2d(16, 16, 1)
    mix.weight.data.abs_()
    mix.bias.data.uniform_(floor, 2 * floor)
    return Net(lambda mix, x: function(mix, 3 * x), mix)


def varied(norm):
    for parameter in norm.parameters():
        parameter.data.uniform_(0.5, 1.5)
    return norm


def swin_v2():
    block = SwinTransformerBlockV2(16, 2, [8, 8], [4, 4])
    block.attn.logit_scale.data = SCALES.log()
    return Net(lambda inner, x: inner(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), block)


# name: (the module, the least decibels in int8)
ON_DPU = {
    "maximum": (lambda: halves(torch.max), 30),
    "minimum": (lambda: halves(torch.min), 30),
    "maximum, broadcast": (lambda: Net(lambda x: torch.max(x.mean((2, 3), True), torch.min(x, x[:, :1]))), 27),
    "magnitude": (lambda: halves(lambda a, b: (a**2 + b**2).sqrt()), 30),
    "magnitude of three, with a floor": (
        lambda: Net(lambda x: (0.3 + sum(part * part for part in x[:, 1:].chunk(3, 1))) ** 0.5),
        30,
    ),
    "length of a few channels": (lambda: Net(lambda x: x[:, :7].norm(dim=1, keepdim=True)), 28),
    "L2 pool": (lambda: Net(lambda x: F.avg_pool2d(x * x, 2).sqrt()), 24),
    "unit length": (lambda: Net(F.normalize), 28),
    "unit length, as SSD has it": (lambda: Net(lambda x: x / (x.pow(2).sum(1, True).sqrt() + 1e-10)), 28),
    "unit length, as Keras has it": (lambda: Net(lambda x: x * (x * x).sum(1, True).clamp(min=1e-12).rsqrt()), 28),
    "GDN": (lambda: gdn(lambda mix, x: x * mix(x**2).rsqrt()), 25),
    "GDN, as a division": (lambda: gdn(lambda mix, x: x / mix(x * x).sqrt(), 0.2), 22),
    "GDN, inverse": (lambda: gdn(lambda mix, x: x * mix(x * x).sqrt()), 26),
    "GDN, without roots": (lambda: gdn(lambda mix, x: x / mix(x.abs())), 28),
    "local response": (lambda: nn.LocalResponseNorm(5), 30),
    "local response, strong": (lambda: nn.LocalResponseNorm(4, 3.0, 0.75, 2.0), 30),
    "group norm": (lambda: nn.Sequential(varied(nn.GroupNorm(4, 16)), nn.SiLU()), 26),
    "3-D pool of a map": (lambda: nn.MaxPool3d((3, 3, 2), (2, 1, 2), (1, 1, 0)), 30),
    "3-D average of a map": (lambda: nn.AvgPool3d((3, 1, 2), (2, 2, 2), (1, 0, 0), count_include_pad=False), 30),
    "maxout": (lambda: Net(lambda x: F.max_pool2d(x.transpose(1, 3), (1, 4)).transpose(1, 3)), 30),
    "long strides": (lambda: nn.Conv2d(16, 8, (11, 13), (9, 10), (4, 2)), 30),
    "long stride, dilated groups": (lambda: nn.Conv2d(16, 8, 3, (2, 12), 2, (1, 3), groups=2), 30),
    "long stride of one tap": (lambda: nn.Conv2d(16, 8, 1, 9, 1), 27),
    "long stride, in a batch": (lambda: in_a_batch(nn.Conv2d(8, 4, (12, 3), (10, 1), (5, 1))), 30),
    "bicubic": (lambda: nn.Upsample(scale_factor=(3, 4), mode="bicubic"), 27),
    "bicubic, in a batch": (lambda: in_a_batch(nn.Upsample(scale_factor=2, mode="bicubic")), 27),
    "softmax by hand": (lambda: in_heads(lambda q, k, v: by_hand(4 * q @ k.transpose(2, 3)) @ v), 22),
    "cosine attention": (lambda: in_heads(lambda q, k, v: (cosines(q, k) * SCALES).softmax(-1) @ v), 22),
    "norms on queries and keys": (
        lambda: in_heads(
            lambda norm, q, k, v: (norm(q) @ norm(k).transpose(2, 3) / 3).softmax(-1) @ v, varied(nn.LayerNorm(8))
        ),
        22,
    ),
    "cosine attention among channels": (
        lambda: among_channels(lambda q, k, v: (cosines(q, k) * SCALES / 3).softmax(-1) @ v),
        22,
    ),
    "Swin V2": (swin_v2, 22),
}


def sandwich(middle):
    last = nn.Conv2d(middle.eval()(torch.zeros(SHAPE)).shape[1], 4, 1)
    return nn.Sequential(nn.Conv2d(16, 16, 1), middle, last).eval()


def exported(model, folder):
    file = io.BytesIO()
    torch.onnx.export(model, (torch.zeros(SHAPE),), file, dynamo=False, opset_version=17)
    (folder / "model.onnx").write_bytes(file.getvalue())
    return folder / "model.onnx"


def only_graph(model, shape=SHAPE, **options):
    partition = analyse(model, shape, **options).partition
    assert not partition.cpu_ops
    (subgraph,) = partition.subgraphs
    return subgraph.graph


def float_decibels(model, graph):
    x = noise(SHAPE)
    wanted = model(torch.tensor(x)).detach().permute(0, 2, 3, 1).numpy()
    return sqnr(wanted.ravel(), float_outputs(graph, [x.transpose(0, 2, 3, 1)])[0].ravel())


def in_int8(graph, batch, target):
    """Its result on the first sample, which the simulator gives too. The others calibrate it."""
    quantizer = Quantizer(graph)
    for index in range(1, len(batch[0])):
        quantizer.observe([x[index : index + 1] for x in batch])
    int8 = quantizer.finish(lambda _: None).graph
    inputs = int8_inputs(int8, batch)
    (result,) = int8.reference(*inputs)
    given = {layer.name: x for layer, x in zip(int8.inputs, inputs)}
    verify(compile_graph(int8, target).program, given, {int8.outputs[0].name: result})
    return dequantize(result, int8.outputs[0].fix).ravel()


@pytest.mark.parametrize("name", ON_DPU)
def test_from_pytorch(name):
    (make, least), target = ON_DPU[name], resolve_target(size_name(list(ON_DPU).index(name) % 8))
    model, batch = sandwich(make()), noise((9, *SHAPE[2:], SHAPE[1]))
    graph = only_graph(model, target=target)
    assert float_decibels(model, graph) > 90
    assert sqnr(float_outputs(graph, [batch[:1]])[0].ravel(), in_int8(graph, [batch], target)) > least


# The exporter writes a 3-D pool of a map as no valid ONNX.
@pytest.mark.parametrize("name", [name for name in ON_DPU if "3-D" not in name])
def test_from_onnx(name, tmp_path):
    model = sandwich(ON_DPU[name][0]())
    assert float_decibels(model, only_graph(exported(model, tmp_path))) > 90


@pytest.mark.parametrize(
    ("middle", "operator", "attributes"),
    [
        (Net(F.normalize), "LpNormalization", {"axis": 1}),
        (nn.LocalResponseNorm(5, 2.0), "LRN", {"size": 5, "alpha": 2.0}),
    ],
)
def test_onnx_operators_that_pytorch_does_not_export(middle, operator, attributes, tmp_path):
    model = sandwich(middle)
    path = exported(nn.Sequential(model[0], nn.ReLU(), model[2]), tmp_path)
    proto = onnx.load(path)
    relu = proto.graph.node[1]
    relu.CopyFrom(helper.make_node(operator, relu.input, relu.output, **attributes))
    onnx.save(proto, path)
    assert float_decibels(model, only_graph(path)) > 90


@pytest.mark.parametrize(
    "name", ["magnitude of three, with a floor", "GDN, as a division", "cosine attention among channels"]
)
def test_as_plain_relax(name):
    model, x = sandwich(ON_DPU[name][0]()), noise(SHAPE)
    module = vitis_offload.partition(model, (torch.tensor(x),), "DPUCZDX8G-kv260")
    got = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"](tvm.runtime.tensor(x))
    np.testing.assert_allclose(got.numpy(), model(torch.tensor(x)).detach().numpy(), atol=1e-4)


def test_a_magnitude_keeps_a_faint_signal_beside_a_loud_one():
    inputs = [Input(shape=(2, 256, 8), name=name) for name in "ab"]
    graph = LayerGraph(inputs, [Magnitude(inputs=inputs, shape=(2, 256, 8), name="length")])
    batch = [noise((5, 2, 256, 8), seed) * np.float32([1, 1 / 8]).reshape(2, 1, 1) for seed in (1, 2)]
    loud, faint = in_int8(graph, batch, resolve_target("zcu104")).reshape(2, -1)
    wanted = np.hypot(batch[0][0], batch[1][0]).reshape(2, -1)
    assert sqnr(wanted[0], loud) > 34 and sqnr(wanted[1], faint) > 17


@pytest.mark.parametrize(
    "middle",
    [
        lambda: Net(lambda x: x / (x.norm(dim=1, keepdim=True) + 0.1)),
        lambda: Net(lambda x: x / x.norm(dim=1, keepdim=True).clamp(min=2.5)),
        lambda: Net(lambda x: x * (x - x.amax(2, True)).softmax(1)),
        lambda: Net(lambda mix, x: x * (mix(x * x) + 9).rsqrt(), nn.Conv2d(16, 16, 1)),
        lambda: halves(lambda a, b: (a * a + a * b + 9).sqrt()),
        lambda: nn.Upsample(scale_factor=2, mode="bicubic", align_corners=True),
        lambda: in_heads(lambda q, k, v: (q @ k.mT * torch.linspace(1, 5, 240)).softmax(-1) @ v),
    ],
)
def test_near_misses_keep_their_function(middle, tmp_path):
    analysis = analyse(sandwich(middle()), SHAPE)
    model = HostModel(analysis.partition, analysis.imported.input_names, tmp_path / "main.so").bound()
    x = analysis.model.examples
    assert compare_with_original(analysis.imported.output_names, analysis.model.run(*x), model(x)) < 1e-5


def test_what_ends_a_model_stays_exact():
    for end, op in ((halves(torch.max), "maximum"), (halves(torch.hypot), "sqrt"), (Net(F.normalize), "divide")):
        assert op in [x.op for x in analyse(nn.Sequential(nn.Conv2d(16, 16, 1), end), SHAPE).partition.cpu_ops]
