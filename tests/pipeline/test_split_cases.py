"""The splits topic of the shared real cases."""

import pytest
from support import built_case, import_file, shared

from vitis_offload.fixedpoint import sqnr

# Each has the operators that may stay on the CPU.
CASES = {
    "pool_that_skips_channels": (),
    "max_feature_map": (),
    "magnitude_of_iq": ("strided_slice",),  # of the model's input
    "unit_length_pixels": (),
    "divisive_norm": (),
    "raw_audio": (),
    "attention_among_channels": (),
    "bicubic_doubling": (),
    "group_norm_through_onnx": (),
}


@pytest.mark.parametrize("name", CASES)
def test_real_case(name, tmp_path):
    make, shapes, subgraphs, _ = import_file(shared("real_cases.py"))["CASES"][name]
    built, (expected,), (actual,) = built_case(make(), shapes, tmp_path)
    assert len(built.report["subgraphs"]) == subgraphs
    assert {op["op"] for op in built.report["cpu_ops"]} == set(CASES[name])
    assert sqnr(expected, actual) >= 22
