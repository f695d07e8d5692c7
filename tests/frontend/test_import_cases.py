"""Whole builds of the models that people report as imported wrongly, run on the simulator against the original."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import DATA, build_on_noise, import_file, noise, shared

import vitis_offload
from vitis_offload.fixedpoint import sqnr

HARD = import_file(DATA / "hard_cases.py")["CASES"] if (DATA / "hard_cases.py").exists() else {"missing": ["import"]}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(TorchScript|feature will be removed)")
@pytest.mark.parametrize("name", [name for name, case in HARD.items() if case[-1] == "import"])
def test_hard_case(name, tmp_path):
    shared("hard_cases.py")
    make, (shape,), subgraphs, _ = HARD[name]
    model, x = make(), noise(shape, 7)
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, model := tmp_path / "case.onnx")
        (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    else:
        expected = model(torch.tensor(x)).detach().numpy()
    built = build_on_noise(model, [shape], tmp_path / "out")
    assert len(built.report["subgraphs"]) == subgraphs if subgraphs is not None else built.report["subgraphs"]
    actual = vitis_offload.load(built, "simulator")(x)
    assert actual.shape == expected.shape and sqnr(expected, actual) >= 26
    if name == "last_score_beside_boxes":
        assert sqnr(*(np.take(y, -1, -1) for y in (expected, actual))) >= 26
