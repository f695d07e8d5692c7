"""Two topics of the shared hard cases: whole builds, run on the simulator against PyTorch or onnxruntime."""

import onnx
import onnxruntime
import pytest
from support import DATA, both_outputs, build_on_noise, import_file, noise, shared
from torch import nn

import vitis_offload
from vitis_offload.fixedpoint import sqnr

EVERY = import_file(DATA / "hard_cases.py")["CASES"] if (DATA / "hard_cases.py").exists() else {}
NAMES = [name for name, case in EVERY.items() if case[3] in ("activations", "partition")] or ["missing"]
SLOW = ["recurrent_tail"]  # TVM compiles each of its unrolled steps


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in NAMES])
def test_hard_case(name, tmp_path):
    shared("hard_cases.py")
    make, shapes, subgraphs, topic = EVERY[name]
    model = make()
    if isinstance(model, nn.Module):
        built = build_on_noise(model, shapes, tmp_path / "out")
        (expected,), (actual,) = both_outputs(model, built, shapes)
    else:
        onnx.save(model, tmp_path / "model.onnx")
        built, x = build_on_noise(tmp_path / "model.onnx", shapes, tmp_path / "out"), noise(shapes[0], 7)
        (expected,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x})
        actual = vitis_offload.load(built, "simulator")(x)
    assert len(built.report["subgraphs"]) == subgraphs
    assert topic == "partition" or not built.report["cpu_ops"]
    assert sqnr(expected, actual) >= 26
