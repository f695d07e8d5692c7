"""`inspect --fps`: what it names reaches the rate, and the next step does not."""

import pytest
from support import analyse, offload, offload_json
from torch import nn

from vitis_offload.pipeline.sizing import on_each_size, reaching
from vitis_offload.report.reaching import described

SOURCE = """
from torch import nn
def model():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(8 * 30 * 30, 4))
"""
MODEL = nn.Sequential(nn.Conv2d(3, 64, 3, 2, 1), *(nn.Conv2d(64, 64, 3, padding=1) for _ in range(4)), nn.MaxPool2d(8))


def at_shape(shape):
    return analyse(MODEL, shape)


def test_the_smallest_dpu_and_the_largest_input_are_the_last_that_reach_it():
    given = at_shape((1, 3, 96, 192))
    found, rows = reaching(given, at_shape, 200), on_each_size(given)
    assert found["smallest_dpu"] == next(row for row in rows if row["stream"]["estimated_fps"] >= 200) != rows[0]
    *_, height, width = found["largest_input"]["shape"]
    assert width > 192 and abs(2 * height - width) <= 32 and found["largest_input"]["stream"]["estimated_fps"] >= 200
    larger = at_shape((1, 3, 32 * round((width + 32) / 64), width + 32))
    assert larger.report()["stream"]["estimated_fps"] < 200
    assert f"one {found['smallest_dpu']['size']}" in described(found) and f"1x3x{height}x{width}" in described(found)


def test_a_rate_out_of_reach_is_told_so():
    found = reaching(at_shape((1, 3, 64, 64)), at_shape, 1e6)
    assert not found["smallest_dpu"] and not found["largest_input"] and "one B4096 gives" in described(found)


def test_a_model_of_one_size_says_why_no_other_was_tried(tmp_path):
    (tmp_path / "fixed.py").write_text(SOURCE)
    words = f"{tmp_path}/fixed.py:model", "--weights", "random", "--input-shape", "1x3x32x32"
    found = offload_json("inspect", *words, "--fps", "30")
    assert found["smallest_dpu"]["size"] == "B512" and found["largest_input"]["shape"] == [1, 3, 32, 32]
    assert "refused" in found["input_limit"]


@pytest.mark.parametrize("words", [("--fps", "0"), ("--fps", "nan"), ("--fps", "30", "--target", "all")])
def test_mistakes(words):
    assert "--fps" in offload("inspect", "resnet18", *words, status=2).stderr
