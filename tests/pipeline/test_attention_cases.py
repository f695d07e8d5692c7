"""The attention topic of the shared field cases, and when attention and norms go back to the CPU."""

import pytest
from support import DATA, Net, analyse, both_outputs, build_on_noise, import_file, shared
from torch import nn
from torch.nn import functional as F

from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import sqnr
from vitis_offload.pipeline.calibrate import blocks
from vitis_offload.pipeline.checks import accuracy
from vitis_offload.report.text import summary

EVERY = import_file(DATA / "field_cases.py")["CASES"] if (DATA / "field_cases.py").exists() else {}
NAMES = [name for name, case in EVERY.items() if case[3] == "attention"] or ["missing"]
SHAPE = (1, 32, 16, 16)


def on_cpu(report):
    return {op["op"]: op["reason"] for op in report["cpu_ops"]}


@pytest.mark.parametrize("name", NAMES)
def test_field_case(name, tmp_path):
    shared("field_cases.py")
    make, shapes, subgraphs, _ = EVERY[name]
    model = make()
    built = build_on_noise(model, shapes, tmp_path / "out")
    (expected,), (actual,) = both_outputs(model, built, shapes)
    assert len(built.report["subgraphs"]) == subgraphs
    assert set(on_cpu(built.report)) <= {"take"}  # which pads the model's input
    assert sqnr(expected, actual) >= 22
    tests = {x["selftest"] for x in built.report["subgraphs"][0]["beyond_amd"]}
    assert ("weights_from_workspace" in tests) == ("--attention cpu" in summary(built.report)) == ("norm" not in name)


def block(sharpness=1.0):
    def forward(qkv, norm, out, x):
        q, k, v = qkv(x).flatten(2).mT.chunk(3, 2)
        return out(norm(F.scaled_dot_product_attention(q, k, v, scale=sharpness).mT.reshape(SHAPE)))

    return Net(forward, nn.Conv2d(32, 96, 3, padding=1), nn.GroupNorm(4, 32), nn.Conv2d(32, 32, 3))


@pytest.mark.parametrize(
    ("options", "reason"), [({"attention": "cpu"}, "--attention cpu"), ({"compiler": "vai_c_xir"}, "AMD's compiler")]
)
def test_one_flag_keeps_it_all_on_the_cpu(options, reason):
    assert not analyse(block(), SHAPE).partition.cpu_ops
    reasons = on_cpu(analyse(block(), SHAPE, **options).report())
    assert all(reason in reasons[op] for op in ("matmul", "nn.softmax", "nn.group_norm"))


@pytest.mark.slow
def test_a_block_that_int8_cannot_serve_goes_back_to_the_cpu(tmp_path):
    """Logits in the thousands, of which a step of the rows' maxima is more than a softmax can span."""
    model = block(3000.0)
    report = build_on_noise(model, [SHAPE], tmp_path / "auto", accept_loss=True).report
    assert "too inexact" in " ".join(op["reason"] for op in report["cpu_ops"] if op["op"] == "matmul")
    assert len(report["subgraphs"]) == 2
    forced = build_on_noise(model, [SHAPE], tmp_path / "forced", samples=4, attention="dpu", accept_loss=True)
    assert len(forced.report["subgraphs"]) == 1


@pytest.mark.slow
def test_the_noisiest_block_goes_back_where_the_outputs_are_bad_and_none_is_to_blame(tmp_path, monkeypatch):
    verdicts = iter([["The outputs are noise."], []])
    monkeypatch.setattr(accuracy, "losses", lambda *_: next(verdicts))
    report = build_on_noise(block(0.2), [SHAPE], tmp_path / "out").report
    moved = {op["op"] for op in report["cpu_ops"] if "the model would be too inexact" in op["reason"]}
    assert moved & {"matmul", "nn.group_norm"} and report["subgraphs"]


def test_a_fallback_that_would_ruin_the_speed_stops_and_gives_the_choices(tmp_path, monkeypatch):
    monkeypatch.setattr(accuracy, "losses", lambda *_: ["The outputs are noise."])
    monkeypatch.setattr(blocks, "_RUINOUS", 1)
    monkeypatch.setattr(blocks, "_FELT_MS", 0)
    with pytest.raises(OffloadError, match=r"(?s)are noise.*--accept-loss +\d+ ms.*--attention cpu +\d+ ms"):
        build_on_noise(block(0.2), [SHAPE], tmp_path / "out", effort="fast")
    report = build_on_noise(block(0.2), [SHAPE], tmp_path / "out", effort="fast", accept_loss=True).report
    assert len(report["subgraphs"]) == 1 and not report["cpu_ops"] and report["accepted_losses"]


def test_accepting_a_loss_does_not_skip_the_second_try(tmp_path, monkeypatch):
    verdicts = iter([["The outputs are noise."], []])
    monkeypatch.setattr(accuracy, "losses", lambda *_: next(verdicts))
    report = build_on_noise(block(0.2), [SHAPE], tmp_path / "out", effort="fast", accept_loss=True).report
    assert report["subgraphs"] and report["cpu_ops"] and not report["accepted_losses"]
