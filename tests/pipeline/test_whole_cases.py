"""The shared field cases that have no need to be split."""

import pytest
from support import DATA, built_case, import_file, shared

from vitis_offload.fixedpoint import sqnr

EVERY = import_file(DATA / "field_cases.py")["CASES"] if (DATA / "field_cases.py").exists() else {}
NAMES = [name for name, case in EVERY.items() if case[3] == "whole"] or ["missing"]


@pytest.mark.parametrize("name", NAMES)
def test_field_case(name, tmp_path):
    shared("field_cases.py")
    make, shapes, subgraphs, _ = EVERY[name]
    built, (expected,), (actual,) = built_case(make(), shapes, tmp_path)
    assert len(built.report["subgraphs"]) == subgraphs
    assert not any(op["op"].startswith(("nn.conv", "matmul")) for op in built.report["cpu_ops"])
    assert sqnr(expected, actual) >= 26
