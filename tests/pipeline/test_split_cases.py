"""The splits topic of the shared real cases, and when a model's last arithmetic with its photo joins the DPU."""

import pytest
from support import Net, analyse, build_on_noise, built_case, import_file, shared
from torch import nn
from torch.nn import functional as F

from vitis_offload.dpu.target import size_name
from vitis_offload.fixedpoint import sqnr
from vitis_offload.pipeline.checks import accuracy

PHOTO = (1, 3, 48, 64)

# Each has the operators that may stay on the CPU.
CASES = {
    "pool_that_skips_channels": (),
    "max_feature_map": (),
    "magnitude_of_iq": ("strided_slice",),  # of the model's input
    "unit_length_pixels": (),
    "divisive_norm": (),
    "raw_audio": (),
    "curves_at_full_size": (),
    "attention_among_channels": (),
    "bicubic_doubling": (),
    "group_norm_through_onnx": (),
}


def check(name, folder, **options):
    make, shapes, subgraphs, _ = import_file(shared("real_cases.py"))["CASES"][name]
    built, (expected,), (actual,) = built_case(make(), shapes, folder, **options)
    assert len(built.report["subgraphs"]) == subgraphs
    assert {op["op"] for op in built.report["cpu_ops"]} == set(CASES[name])
    assert sqnr(expected, actual) >= 22


@pytest.mark.parametrize("name", CASES)
def test_real_case(name, tmp_path):
    check(name, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("size", range(7))
@pytest.mark.parametrize("name", CASES)
def test_real_case_on_the_smaller_dpus(name, size, tmp_path):
    check(name, tmp_path, target=size_name(size), samples=4, effort="fast")


def enhancer(factor, steps, maps=1):
    """Zero-DCE, with a map for each step; or its successor, with one that is enlarged."""

    def forward(a, b, x):
        gains = b(a(F.avg_pool2d(x, factor)).relu()).tanh() / 8
        gains = F.interpolate(gains, scale_factor=factor, mode="bilinear", align_corners=True).chunk(maps, 1)
        for step in range(steps):
            x = x + gains[step % maps] * (x.pow(2) - x)
        return x

    return Net(forward, nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 3 * maps, 3, padding=1))


@pytest.mark.parametrize("form", [(8, 1), (4, 8), (1, 8, 8)])
def test_retouching_runs_on_the_dpu_unless_a_flag_keeps_it_exact(form):
    assert not analyse(enhancer(*form), PHOTO).partition.cpu_ops
    assert {"tanh", "multiply"} <= {x.op for x in analyse(enhancer(*form), PHOTO, attention="cpu").partition.cpu_ops}


def test_one_step_with_a_map_as_large_as_the_photo_stays_exact():
    model = Net(lambda a, x: x * a(x).sigmoid(), nn.Conv2d(3, 1, 3, padding=1))
    assert [x.op for x in analyse(model, PHOTO).partition.cpu_ops] == ["sigmoid", "multiply"]


def test_retouching_that_int8_spoils_goes_back_to_the_cpu(tmp_path, monkeypatch):
    verdicts = iter([["The picture is noise."], []])
    monkeypatch.setattr(accuracy, "losses", lambda *_: next(verdicts))
    report = build_on_noise(enhancer(8, 2), [PHOTO], tmp_path / "out", effort="fast").report
    assert {"resize", "multiply"} <= {op["op"] for op in report["cpu_ops"]} and not report["accepted_losses"]
