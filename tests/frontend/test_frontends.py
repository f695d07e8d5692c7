"""Models and checkpoints, as people have them."""

import argparse
import os

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from support import ZCU104, Net, analyse, both_outputs, build_on_noise, noise
from torch import nn

import vitis_offload
from vitis_offload.errors import OffloadError, VerificationError
from vitis_offload.fixedpoint import sqnr
from vitis_offload.frontend.from_torch.torch_node import CONVERTERS
from vitis_offload.frontend.loading import load_model
from vitis_offload.frontend.sources.weights import load_checkpoint

SHAPE = (1, 3, 12, 12)


def small():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.Hardswish(),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(8, 8, 3, 2, 1, padding_mode="reflect"),
    )
    model.extend([nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5), nn.Softmax(1)])
    model[1].running_var.uniform_(0.2, 0.5)
    return model.eval()


SAVERS = {
    "plain": lambda state, path: torch.save(state, path),
    "training script": lambda state, path: torch.save(
        {
            "epoch": 3,
            "state_dict": state,
            "best": np.float64(0.7),
            "args": argparse.Namespace(lr=0.1),
            "optimizer": {"state": {}},
        },
        path,
    ),
    "DataParallel": lambda state, path: torch.save({"model": {f"module.{k}": v for k, v in state.items()}}, path),
    "compiled, in Lightning": lambda state, path: torch.save({f"net._orig_mod.{k}": v for k, v in state.items()}, path),
    "half precision": lambda state, path: torch.save({k: v.half() for k, v in state.items()}, path),
    "safetensors": lambda state, path: safetensors.torch.save_file(state, path),
    "aux head": lambda state, path: torch.save({**state, "aux_classifier.0.weight": torch.zeros(3)}, path),
    "old format": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("name", SAVERS)
def test_checkpoints(name, tmp_path):
    trained, fresh = small(), small()
    SAVERS[name](trained.state_dict(), tmp_path / "weights")
    load_checkpoint(fresh, tmp_path / "weights")
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), atol=1e-3, rtol=1e-3)


def test_checkpoints_that_do_not_fit(tmp_path):
    path, state = tmp_path / "weights.pt", small().state_dict()
    for changed, message in (
        ({**state, "8.bias": torch.zeros(7)}, r"8.bias is \(7,\) in the file and \(5,\)"),
        ({key: value for key, value in state.items() if key != "0.weight"}, "it lacks 0.weight"),
        ({**state, "0.bias": torch.full((8,), torch.nan)}, "NaN or infinity, in 0.bias"),
    ):
        torch.save(changed, path)
        with pytest.raises(OffloadError, match=message):
            load_model(small(), SHAPE, path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(OffloadError, match="truncated"):
        load_model(small(), SHAPE, path)


def test_a_checkpoint_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": small().state_dict(), "trap": Trap()}, tmp_path / "weights.pt")
    with pytest.raises(OffloadError, match="could run code"):
        load_checkpoint(small(), tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["pt2", "onnx", "onnx from TorchScript"])
def test_exported_files(kind, tmp_path):
    model, example, path = small(), (torch.randn(SHAPE),), tmp_path / f"net.{kind.split()[0]}"
    if kind == "pt2":
        torch.export.save(torch.export.export(model, example), path)
    else:
        torch.onnx.export(model, example, path, dynamo=kind == "onnx", verbose=False)
    built = vitis_offload.build(path, calib=noise((8, *SHAPE[1:])), output=tmp_path / "out")
    assert [s["convolutions"] for s in built.report["subgraphs"]] == [3]
    assert [(op["op"], op["path"]) for op in built.report["cpu_ops"]] == [("nn.softmax", "9")]
    assert sqnr(*(outputs[0] for outputs in both_outputs(model, built, [SHAPE]))) > 26


def test_outputs_keep_their_nesting_names_and_types(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 1)

        def forward(self, image, offset):
            y = self.conv(image)
            return {"z": (y, None, [y.argmax(1)]), "a": y.tanh() + offset, "same": y}

    model = Model().train()
    built = build_on_noise(model, [SHAPE, (1, 4, 1, 1)], tmp_path / "out")
    assert model.training and len(built.report["subgraphs"]) == 1
    session = vitis_offload.load(built)
    result = session(noise(SHAPE), offset=np.zeros((1, 4, 1, 1)))
    assert [spec.name for spec in session.outputs] == ["z.0", "z.2.0", "a", "same"]
    assert list(result) == ["z", "a", "same"] and result["z"][1] is None and result["z"][2][0].dtype == np.int64
    with pytest.raises(OffloadError, match="takes 2 inputs: image, offset"):
        session(noise(SHAPE))


def test_an_importers_fault_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "flip", lambda call, x, axes: x)
    with pytest.raises(VerificationError, match="differs from the original"):
        build_on_noise(Net(lambda conv, x: conv(x).flip(3), nn.Conv2d(3, 4, 1)), [SHAPE], tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_the_build_reports_what_each_allowed_rewrite_costs(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.SiLU(), nn.Conv2d(8, 8, 3), nn.LeakyReLU(0.1), nn.Conv2d(8, 4, 1))
    report = build_on_noise(model, [SHAPE], tmp_path / "out", allow=["silu-to-hardswish", "leaky-slope"]).report
    swish, leaky = (entry["outputs"][0]["sqnr_db"] for entry in report["allowed"])
    assert len(report["subgraphs"]) == 1 and 10 < swish < leaky < 100


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("resnet55", "Did you mean resnet50"),
        ("timm:resnet18.nothing", "timm has no model"),
        ("missing.py:Net", "no file missing.py"),
        ("weights.pt", "holds weights, not a model"),
        ("fasterrcnn_resnet50_fpn", "neither a classifier nor a segmenter"),
        (nn.Conv2d(5, 5, 1), "fails on inputs of shape 1x3x12x12"),
        (Net(lambda x: x if x.sum() > 0 else -x), "torch.export cannot trace"),
    ],
)
def test_bad_models(spec, message):
    with pytest.raises(OffloadError, match=message):
        analyse(spec, SHAPE)


def test_weights_that_do_not_download(monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(torchvision.models._api.WeightsEnum, "get_state_dict", offline)
    model = load_model("squeezenet1_1")
    assert model.stand_in_weights and "could not be downloaded" in model.warnings[0]
    with pytest.raises(OffloadError, match="--weights FILE"):
        load_model("squeezenet1_1", need_real_weights=True)


def test_stock_deeplab_is_one_subgraph():
    module = vitis_offload.partition("deeplabv3", target=ZCU104.name, weights="random")
    assert {name.name_hint for name in module.functions} == {"main", "vitis_ai_0"}
    assert module["vitis_ai_0"].script().count("R.nn.conv2d(") == 112
    calls = [
        binding.value.op
        for block in module["main"].body.blocks
        for binding in block.bindings
        if hasattr(binding.value, "op")
    ]
    assert {op.name for op in calls if hasattr(op, "get_attr")} == {
        "relax.permute_dims",
        "relax.image.resize2d",
    }
