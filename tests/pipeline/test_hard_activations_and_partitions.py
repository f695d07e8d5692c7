"""Two topics of the shared hard cases: whole builds, run on the simulator against PyTorch or onnxruntime."""

import pytest
from support import DATA, built_case, import_file, shared

from vitis_offload.fixedpoint import sqnr

EVERY = import_file(DATA / "hard_cases.py")["CASES"] if (DATA / "hard_cases.py").exists() else {}
NAMES = [name for name, case in EVERY.items() if case[3] in ("activations", "partition")] or ["missing"]


@pytest.mark.parametrize("name", NAMES)
def test_hard_case(name, tmp_path):
    shared("hard_cases.py")
    make, shapes, subgraphs, topic = EVERY[name]
    built, (expected,), (actual,) = built_case(make(), shapes, tmp_path)
    assert len(built.report["subgraphs"]) == subgraphs
    assert topic == "partition" or not built.report["cpu_ops"]
    assert sqnr(expected, actual) >= 26
