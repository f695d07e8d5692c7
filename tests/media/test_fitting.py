"""The one loop from a frame to a model's input."""

import sys
from pathlib import Path

import cv2
import fitting_cases
import numpy as np
import pytest
from detectors import built
from support import PROJECT, command, program

import vitis_offload
from vitis_offload.errors import OffloadError
from vitis_offload.pipeline.writing import board_runtime


def test_it_gives_opencvs_and_the_plain_filters_bytes():
    fitting_cases.check(420)
    fitting_cases.check_lines()


def test_a_large_frame_comes_close_to_the_plain_filter():
    fitting_cases.check_large(16)
    fitting_cases.check_whole_boxes()


@pytest.mark.slow
def test_so_does_its_code_for_the_board():
    program("qemu-aarch64", "qemu-user")
    board = board_runtime.cache_folder() / "emulated-board"
    command([PROJECT / "board" / "emulate", board], env={"PYTHON": sys.executable})
    env = {"PYTHONPATH": str(built("yolov8").path), "PYTHONDONTWRITEBYTECODE": "1"}
    command([board / "bin" / "python3", Path(fitting_cases.__file__)], env=env)


def test_predict_takes_each_order():
    model, random = vitis_offload.load(built("yolov8")), np.random.default_rng(0)
    nv12 = cv2.resize(random.integers(0, 256, (6, 4), np.uint8), (160, 135))
    bgr = cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12)
    wanted = model.predict(bgr)
    for found in (model.predict(nv12, order="NV12"), model.predict(bgr[:, :, ::-1].copy(), order="rgb")):
        assert len(wanted) and np.array_equal(found.boxes, wanted.boxes) and np.array_equal(found.draw(), wanted.draw())
    for frame, order in ((nv12[:-1], "nv12"), (nv12[:, 1:], "nv12"), (bgr, "yuyv"), (bgr, "i420")):
        with pytest.raises(OffloadError, match=r"of shape \(rows|Unknown order"):
            model.predict(frame, order=order)
