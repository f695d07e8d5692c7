"""What the CPU does after the DPU: tables, vectorised functions, a segmenter's classes, and advice by the cost."""

import re

import cv2
import numpy as np
import pytest
import torch
import tvm
from support import Net, analyse, both_outputs, build_on_noise, noise
from torch import nn
from torch.nn import functional as F
from tvm import relax

import vitis_offload
from vitis_offload.cpu import library
from vitis_offload.fixedpoint import sqnr
from vitis_offload.partitioning.module import cpu_module
from vitis_offload.pipeline.execution import HostModel

SHAPE = (1, 8, 12, 16)
FUNCTIONS = [torch.exp, torch.sigmoid, F.silu, torch.tanh, torch.erf, F.gelu, lambda x: x.softmax(1)]


@pytest.mark.parametrize("scaled_ports", [False, True])
def test_a_function_of_int8_outputs_is_looked_up(scaled_ports, tmp_path):
    def forward(a, b, x):
        joined = torch.cat([a(x).flatten(2), b(x).flatten(2)], 2).mT
        return joined[..., 1:].sigmoid() * 2 - 1, joined[..., :1].exp(), joined

    model = Net(forward, nn.Conv2d(8, 5, 3), nn.Conv2d(8, 5, 3, 2))
    built = build_on_noise(model, [SHAPE], tmp_path / "out", scaled_ports=scaled_ports)
    expected, (scores, sizes, joined) = both_outputs(model, built, [SHAPE])
    main = (built.path / "host/module.txt").read_text().split('mod["vitis_ai_0"]')[0]
    assert "look_up" in main and "sigmoid" not in main and "R.exp" not in main
    np.testing.assert_allclose(scores, 2 / (1 + np.exp(-joined[..., 1:])) - 1, atol=1e-6)
    np.testing.assert_allclose(sizes, np.exp(joined[..., :1]), 1e-6)
    assert sqnr(expected[0], scores) > 26


def on_the_cpu():
    return analyse(Net(lambda x: [function(x) for function in FUNCTIONS]), SHAPE).partition


def test_the_polynomials_are_as_exact_as_pytorch_and_keep_what_is_not_finite(tmp_path):
    x = noise(SHAPE) * np.geomspace(1e-3, 30, 16, dtype=np.float32)
    x[0, 0, 0, :5] = np.nan, np.inf, -np.inf, 200, -200
    for function, got in zip(FUNCTIONS, HostModel(on_the_cpu(), ["x"], tmp_path / "main.so").bound()([x]), strict=True):
        wanted = function(torch.tensor(x).double()).float().numpy()
        known = ~(np.isinf(x) & np.isnan(wanted))  # such as infinity times 0
        np.testing.assert_allclose(got[known], wanted[known], 1e-5, 1e-6)


def test_the_boards_code_is_vectorised_and_calls_no_library():
    lowered = library.lower(cpu_module(on_the_cpu(), ["x"]))
    code = (
        relax.build(lowered, tvm.target.Target(library.BOARD), relax_pipeline=None).mod.imports[0].inspect_source("s")
    )
    assert not re.search(r"\bbl\s+(exp|tanh|erf)f", code)
    kernels = [part for part in re.split(r"\n(?=\w+_compute_:)", code)[1:] if "fmla" in part or "fmadd" in part]
    assert len(kernels) >= len(FUNCTIONS) and all(re.search(r"fmla\s+v\d+\.4s", part) for part in kernels)


ENDINGS = {
    "resized": lambda y: F.interpolate(y, scale_factor=8, mode="bilinear").softmax(1),
    "as it is": lambda y: y,
    "channels last": lambda y: y.permute(0, 2, 3, 1).softmax(3),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_segmenter_goes_from_pixels_to_classes_with_no_float_map(ending, photos, tmp_path):
    model = Net(lambda conv, x: ENDINGS[ending](conv(x)), nn.Conv2d(3, 5, 3, 2, 1))
    options = {"calib": photos, "preprocessing": "imagenet", "task": "segment", "output": tmp_path / "out"}
    session = vitis_offload.load(vitis_offload.build(model, (1, 3, 32, 48), **options))
    frame = cv2.imread(str(photos / "photo0.png"))
    prepared, own = session.prepare(frame), session(session.preprocess(frame, "bgr"))
    assert [x.dtype for x in (prepared, *session.infer(prepared))] == [np.int8, np.uint8]
    expected = session.task.decode([own], frame)
    assert len(np.unique(expected)) > 1
    np.testing.assert_array_equal(session.predict(frame), expected)
    np.testing.assert_array_equal(session.answer_and_outputs(frame, None)[1][0], own)


@pytest.mark.parametrize("skips", [False, True])
def test_any_task_takes_its_pixels_by_table_unless_the_cpu_needs_them_too(skips, photos, tmp_path):
    model = Net(lambda conv, x: conv(x).sin() + x.cos() if skips else conv(x).sin(), nn.Conv2d(3, 3, 3, padding=1))
    options = {"calib": photos, "preprocessing": "imagenet", "task": "raw", "output": tmp_path / "out"}
    session, photo = vitis_offload.load(vitis_offload.build(model, (1, 3, 32, 48), **options)), photos / "photo1.png"
    assert session.prepare(cv2.imread(str(photo))).dtype == (np.float32 if skips else np.int8)
    np.testing.assert_array_equal(session.predict(photo), session(session.preprocess(photo)))


def test_the_advice_follows_from_the_cost():
    def last_step(side, *ending):
        return analyse(nn.Sequential(nn.Conv2d(8, 8, 1), *ending), (1, 8, side, side)).report()["cpu_ops"][-1]

    assert "Nothing is needed" in last_step(16, nn.Softmax(1))["way_out"]
    assert re.search(r"takes an estimated \d.* ms.*`predict`", last_step(256, nn.Softmax(1))["way_out"])
    looked_up, computed = last_step(64, nn.Sigmoid()), last_step(32, nn.Upsample(64, mode="bicubic"), nn.Sigmoid())
    assert looked_up["op"] == computed["op"] == "sigmoid" and 6 * looked_up["estimated_ms"] < computed["estimated_ms"]
