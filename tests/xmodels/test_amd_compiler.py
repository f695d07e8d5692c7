"""`--compiler vai_c_xir`, against a stand-in."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Net, analyse, both_outputs, build_on_noise, command, offload, program
from torch import nn
from torch.nn import functional as F

from vitis_offload.dpu import xir
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import sqnr
from vitis_offload.ops import Conv
from vitis_offload.pipeline.writing import finishing
from vitis_offload.progress import Progress

SHAPES = [(1, 8, 12, 12)]
WINDOW = {"kernel", "stride", "pad", "pad_mode"}
CONV = WINDOW | {"dilation", "group", "bias_term", "in_dim", "out_dim"}
# What AMD's PyTorch quantizer writes.
FORMS = {
    **dict.fromkeys(("conv2d", "depthwise-conv2d", "transposed-conv2d", "transposed-depthwise-conv2d"), CONV),
    **{name: set() for name in ("relu", "relu6", "hard-sigmoid", "add", "mul", "reshape")},
    "data": {"shape", "data_type"},
    "const": {"shape", "data_type", "data"},
    "fix": {"fix_point", "bit_width", "if_signed", "round_mode"},
    "leaky-relu": {"alpha"},
    "maxpool2d": WINDOW | {"global"},
    "avgpool2d": WINDOW | {"global", "count_include_pad"},
    "concat": {"axis"},
    "stack": {"axis"},
    "resize": {"mode", "scale", "align_corners", "half_pixel_centers"},
    "pad": {"paddings", "mode", "constant_values"},
    "strided_slice": {"begin", "end", "strides"},
}


def stand_in(mode):
    return shlex.join([sys.executable, str(Path(__file__).with_name("stand_in_vai_c_xir.py")), mode])


def every_operator():
    def forward(a, b, c, d, fc, x):
        inner = a(x).relu()
        y = F.channel_shuffle(F.relu6(b(inner)), 2)
        y = F.hardswish(y) + y * F.interpolate(F.hardsigmoid(F.avg_pool2d(y, 3)), scale_factor=3)
        y = F.pixel_shuffle(torch.cat([y[:, :4], F.leaky_relu(c(y), 26 / 256)], 1), 2)
        y = F.max_pool2d(F.interpolate(d(y), scale_factor=2, mode="bilinear"), 16)
        return inner, b(inner), fc(y.flatten(1))

    convs = nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 4, 1)
    return Net(forward, *convs, nn.ConvTranspose2d(2, 3, 4, 2, 1), nn.Linear(108, 5))


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    torch.manual_seed(0)
    model = every_operator()
    return model, build_on_noise(
        model, SHAPES, tmp_path_factory.mktemp("amd") / "out", compiler="vai_c_xir", effort="fast"
    )


def test_without_the_compiler_the_files_and_the_command_are_left(waiting):
    built = waiting[1]
    assert len(built.report["subgraphs"]) == 1 and not built.report["cpu_ops"]
    assert "vai_c_xir -x vitis_ai_0_int.xmodel -a arch.json" in built.report["warnings"][-1]
    assert "output_ops" in (built.path / "vai_c_xir" / "compile.sh").read_text()
    assert "offload finish" in offload("check", built.path, status=2).stderr


def test_the_quantized_xmodel_is_in_the_form_of_amds_quantizer(waiting):
    path = waiting[1].path / "vai_c_xir" / "vitis_ai_0_int.xmodel"
    ops = xir.read(path).ops.values()
    assert {op.type for op in ops} == set(FORMS)
    assert all(set(op.attrs) == FORMS[op.type] and op.tensor.data_type == xir.FLOAT for op in ops)
    assert "vitis_ai_0_output_2_fix" in command([program("xir", "libxir-utils"), "dump_txt", path]).stdout


def test_finishing_later_gives_a_bit_exact_bundle(waiting, copy, tmp_path):
    model, folder = waiting[0], copy(waiting[1])
    (tmp_path / "vai_c_xir").write_text(f'#!/bin/sh\nexec {stand_in("good")} "$@"\n')
    (tmp_path / "vai_c_xir").chmod(0o755)
    command(["sh", folder / "vai_c_xir" / "compile.sh"], env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert finishing.finish(folder, None, Progress())["estimate"]["dpu_ms"] > 0
    (expected, simulated), (_, reference) = (
        both_outputs(model, folder, SHAPES, device) for device in ("simulator", "reference")
    )
    assert all(np.array_equal(a, b) and sqnr(wanted, a) > 20 for a, b, wanted in zip(simulated, reference, expected))


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("fatal", "XCOM_DATA_OUTRANGE"),
        ("check", "shift_cut >= 0"),
        ("file", "Unable to open file"),
        ("split", "into 2 DPU subgraphs.*kernel too large"),
        ("silent", "wrote no xmodel"),
        ("wrong", "On the simulator"),
    ],
)
def test_failures_stop_it_whatever_the_exit_status(waiting, copy, mode, message):
    folder = copy(waiting[1])
    before = (folder / "manifest.json").read_bytes()
    with pytest.raises(OffloadError, match=message):
        finishing.finish(folder, stand_in(mode), Progress())
    assert (folder / "manifest.json").read_bytes() == before


def test_building_with_a_command(tmp_path):
    model = nn.Sequential(nn.Conv2d(8, 4, 3), nn.ReLU())
    built = build_on_noise(
        model, SHAPES, tmp_path / "out", compiler="vai_c_xir", compiler_command=stand_in("good"), task="raw"
    )
    assert not built.report["warnings"]
    assert sqnr(*(outputs[0] for outputs in both_outputs(model, built, SHAPES))) > 26


def test_aspp_is_split_by_channels_only_on_this_route():
    aspp = nn.Conv2d(2048, 8, 3, padding=12, dilation=12)
    graphs = [
        analyse(aspp, (1, 2048, 28, 28), compiler=name).partition.subgraphs[0].graph for name in ("native", "vai_c_xir")
    ]
    native, amd = ([layer.weights.shape[3] for layer in graph.layers if isinstance(layer, Conv)] for graph in graphs)
    assert native == [2048]
    assert len(amd) == 7 and sum(amd) == 2048 and 12 * max(amd) <= 4096
