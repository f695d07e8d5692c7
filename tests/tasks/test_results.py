"""What a program may do with a result."""

import numpy as np
import pytest
from detectors import built

import vitis_offload
from vitis_offload import OffloadError


@pytest.fixture(scope="module")
def model():
    return vitis_offload.load(built("yolov8"))


@pytest.fixture
def frame():
    return np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8).repeat(40, 0).repeat(40, 1)


def test_names_that_are_set_are_drawn_and_indexed(model, frame):
    found = model.predict(frame)
    before = found.draw()
    found.names = (f"plate {at}" for at in range(len(found)))
    assert found[1:].names[0] == "plate 1" and not np.array_equal(found.draw(), before)
    found.ids = range(len(found))
    assert found[1:].ids[0] == 1
    for wrong in (["one"] * (len(found) + 1), "x" * len(found), None):
        with pytest.raises(OffloadError, match="one value for each"):
            found.names = wrong


@pytest.mark.parametrize("order", ["bgr", "rgb", "yuyv"])
@pytest.mark.parametrize("method", ["predict", "track"])
def test_a_result_is_drawn_on_the_frame_as_it_was(model, frame, method, order):
    frame = frame[:, :, :2].copy() if order == "yuyv" else frame
    found = getattr(model, method)(frame, order=order)
    before = found.draw()
    frame[:] = 0
    assert np.array_equal(found.draw(), before)
