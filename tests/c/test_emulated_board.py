"""The C API on the emulated processor, over VART as it is built for a board."""

import pytest
from c_programs import FRAME, check_boxes, check_classes, check_mask, cross_compiled, rows
from detectors import built

import vitis_offload

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def programs(classifier, tmp_path_factory):
    return cross_compiled(classifier, tmp_path_factory.mktemp("cross"))


def test_c_runs_with_the_bundles_own_runtime(programs, classifier, segmenter, tmp_path):
    check_classes(programs, classifier, tmp_path)
    check_mask(programs, segmenter, tmp_path)
    found = rows(programs.example(built("attending"), FRAME, tmp_path).stdout, "box", 6)
    check_boxes(found, vitis_offload.load(built("attending")).predict(FRAME), 1e-4)


def test_a_hang_is_caught_and_costs_one_reboot(programs, classifier, tmp_path):
    board = programs.board(tmp_path)
    board.faults = "timeout:tuned,stays-hung"
    assert "The DPU timed out" in programs.example(classifier, FRAME, tmp_path, status=2).stderr
    board.reboot()
    assert "it hung the DPU" in programs.example(classifier, FRAME, tmp_path).stderr
