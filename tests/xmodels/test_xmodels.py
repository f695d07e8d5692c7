"""`offload compile`: quantized xmodels in, and compiled ones retargeted."""

import hashlib
import json

import numpy as np
import pytest
from random_layers import named, random_graph
from support import ZCU104, command, golden, offload, program, shared

from vitis_offload.dpu import xir, xmodel
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.target import Target, size_name
from vitis_offload.errors import OffloadError, VerificationError
from vitis_offload.ops import Input
from vitis_offload.ops.synthetic import random_conv
from vitis_offload.xmodels.attach import standalone_xmodel
from vitis_offload.xmodels.compile_file import compile_xmodel
from vitis_offload.xmodels.write_quantized import quantized_xmodel

SMALL = ["mnist_cnn_a", "pynq_mnist", "tf2_mnist_hsigmoid_v30", "gan_b1600", "zerodce"]
LARGE = ["unet2d", "pointpillars_v30", *(f"yolox_nano_{size_name(size).lower()}" for size in range(8))]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def hashes(data):
    """By output tensor, for the test pattern."""
    outputs = [
        Simulator(p).run({port.name: port.test_pattern() for port in p.inputs})
        for p in xmodel.read_programs(xir.parse(data))
    ]
    return {name: hashlib.sha256(value.tobytes()).hexdigest() for found in outputs for name, value in found.items()}


def golden_hashes(name):
    return {
        key: y["sha256"]
        for entry in golden()[f"{name}.xmodel"]["subgraphs"].values()
        for key, y in entry["outputs"].items()
    }


def compiled(name, target, kind="compiled", **options):
    return compile_xmodel(xir.read(shared("xmodels", kind, f"{name}.xmodel")), target, **options)


@pytest.mark.parametrize("name", [*SMALL, *map(slow, LARGE)])
def test_recompiling_gives_the_golden_bytes_and_is_no_slower(name, tmp_path):
    facts = golden()[f"{name}.xmodel"]
    result = compiled(name, Target(int(facts["fingerprint"], 16)))
    assert hashes(result.data) == golden_hashes(name)
    assert {subgraph["name"] for subgraph in result.subgraphs} == set(facts["subgraphs"])
    theirs = sum(subgraph["yardstick_cycles"] for subgraph in facts["subgraphs"].values())
    assert theirs < 100_000 or sum(subgraph["yardstick_cycles"] for subgraph in result.subgraphs) <= 1.02 * theirs
    (tmp_path / "a.xmodel").write_bytes(result.data)
    assert "device=DPU" in command([program("xir", "libxir-utils"), "subgraph", tmp_path / "a.xmodel"]).stdout


@pytest.mark.parametrize(
    ("name", "size"), [("pynq_mnist", 0), ("gan_b1600", 7), *(slow("yolox_nano_b4096", size) for size in range(7))]
)
def test_retargeting_to_another_size(name, size):
    target = resolve_target(size_name(size))
    result = compiled(name, target)
    assert hashes(result.data) == golden_hashes(name)
    assert {p.target.fingerprint for p in xmodel.read_programs(xir.parse(result.data))} == {target.fingerprint}


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("mnist_cnn_a", "mnist_cnn_a"), ("zerodce", "zerodce"), slow("pointpillars", "pointpillars_v30")],
)
def test_quantized_files_give_the_bytes_of_amds_compiler(name, theirs, tmp_path):
    result = compiled(f"{name}_int", ZCU104, "quantized")
    assert hashes(result.data) == golden_hashes(theirs)
    assert all(op["reason"] for op in result.cpu_ops)
    assert any("sub-sampling" in warning for warning in result.warnings) == (name == "zerodce")
    (tmp_path / "a.xmodel").write_bytes(result.data)
    assert "device=DPU" in command([program("xir", "libxir-utils"), "subgraph", tmp_path / "a.xmodel"]).stdout


def test_the_flags_of_vai_c_xir(tmp_path):
    source = shared("xmodels", "quantized", "resnet20_int.xmodel")
    graph = xir.read(source)
    inner = next(op.name for op in graph.ops.values() if op.type == "fix" and graph.ops[op.sources[0]].type == "relu")
    offload(
        "compile",
        "-x",
        source,
        "-a",
        shared("boards", "zuboard_b800.json"),
        "-o",
        tmp_path,
        "-n",
        "net",
        "-e",
        str({"output_ops": inner}),
    )
    (found,) = xmodel.read_programs(xir.read(tmp_path / "net.xmodel"))
    assert found.target.size == "B800" and len(found.outputs) == 2 and inner in [port.name for port in found.outputs]
    assert json.loads((tmp_path / "meta.json").read_text())["kernel"] == [found.name]
    assert (tmp_path / "md5sum.txt").read_text().strip() == hashlib.md5(
        (tmp_path / "net.xmodel").read_bytes()
    ).hexdigest()
    assert "is the input" in offload("compile", tmp_path / "net.xmodel", "-o", tmp_path / "net.xmodel", status=2).stderr


@pytest.mark.parametrize("seed", range(200, 230))
def test_our_own_xmodels_can_be_retargeted(seed):
    data, _ = standalone_xmodel("ours", random_graph(seed), ZCU104, "safe", lambda _: None)
    assert hashes(compile_xmodel(xir.parse(data), resolve_target("B1152"), schedule="safe").data) == hashes(data)


def one_conv(channels=8, size=(1, 1), **changes):
    x = Input(shape=(3, 4, channels), fix=4)
    conv = random_conv(np.random.default_rng(0), x, 8, size)
    vars(conv).update(changes)
    return named([x], [conv])


def test_what_the_new_target_lacks_is_worked_round_or_refused_by_name():
    def retarget(graph, target):
        data, _ = standalone_xmodel("ours", graph, ZCU104, "fast", lambda _: None)
        assert hashes(compile_xmodel(xir.parse(data), target).data) == hashes(data)

    retarget(one_conv(4096), resolve_target("B512"))
    with pytest.raises(OffloadError, match="9 taps on 2048 channels"):
        retarget(one_conv(2048, (3, 3)), resolve_target("B512"))
    with pytest.raises(OffloadError, match="lacks leaky ReLU"):
        retarget(one_conv(activation=Activation.LEAKY), Target(0x101000046010407))


@pytest.mark.parametrize(
    ("weight_fix", "bias_fix", "fix", "activation"),
    [
        (0, 4, 4, 0),
        (16, 4, 4, 1),
        (6, 20, 4, 0),
        (6, 11, 3, 3),
        (-2, 2, 4, 1),
        (8, 5, 2, 4),
        (8, 5, 4, 4),
        (8, 5, 6, 4),
    ],
)
def test_the_whole_range_of_shifts_computes_what_the_quantized_graph_says(weight_fix, bias_fix, fix, activation):
    graph = one_conv(weight_fix=weight_fix, bias_fix=bias_fix, fix=fix, activation=Activation(activation))
    conv = graph.outputs[0]
    conv.weights //= 1 if weight_fix > 0 else 64
    (found,) = xmodel.read_programs(xir.parse(compile_xmodel(xir.parse(quantized_xmodel("q", graph)), ZCU104).data))
    x = found.inputs[0].test_pattern() // (1 if weight_fix > 0 else 16)
    y = x / 16 @ (conv.weights[:, 0, 0].T * 2.0**-weight_fix) + conv.bias * 2.0**-bias_fix
    y = {0: y, 1: y.clip(0), 3: np.maximum(y, y * 26 / 256), 4: y.clip(0, 6)}[activation]
    (actual,) = Simulator(found).run({found.inputs[0].name: x}).values()
    assert np.array_equal(actual, np.floor(y * 2.0**fix + 0.5).clip(-128, 127))


def test_a_program_that_its_operators_do_not_describe_is_not_retargeted():
    graph = xir.read(shared("xmodels", "compiled", "mnist_cnn_a.xmodel"))
    next(op for op in graph.ops.values() if op.attrs.get("nonlinear") == "RELU").attrs["nonlinear"] = "NONE"
    with pytest.raises(VerificationError, match="cannot be retargeted"):
        compile_xmodel(graph, ZCU104)


def test_bad_files(tmp_path):
    data = shared("xmodels", "compiled", "mnist_cnn_a.xmodel").read_bytes()
    old = xir.parse(data)
    old.dpu_subgraphs()[0].attrs["dpu_fingerprint"] = 0x1000020F6014407
    for content, message in (
        (data[:70000], "truncated"),
        (b"", "not an xmodel"),
        (b"hello" * 9, "not an xmodel"),
        (xir.serialize(old), "ISA0"),
    ):
        (tmp_path / "bad.xmodel").write_bytes(content)
        assert message in offload("compile", tmp_path / "bad.xmodel", "-o", tmp_path / "out.xmodel", status=2).stderr
    assert not (tmp_path / "out.xmodel").exists()
