"""`run -o` keeps its recording when the disk fills. A limit on the size of files stands for that."""

import re
import resource

import cv2
import numpy as np
import pytest
from detectors import built
from support import offload


@pytest.mark.parametrize("name", ["out.mp4", "out.jsonl"])
def test_it_stops_at_once_and_says_where_the_file_ends(tmp_path, name):
    writer = cv2.VideoWriter(str(tmp_path / "in.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 12, (160, 90))
    for seed in range(200):
        writer.write(cv2.resize(np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8), (160, 90)))
    writer.release()
    words = ["run", built("yolov8").path, "in.avi", "-o", name, "--device", "simulator"]
    said = offload(
        *words, cwd=tmp_path, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000,) * 2)
    )
    if name == "out.mp4":
        kept = sum(1 for _ in iter(cv2.VideoCapture(str(tmp_path / name)).grab, False))
    else:
        kept = len((tmp_path / name).read_text().splitlines())
    assert f"kept in {name}, which ends with frame {kept - 1}," in said.stderr
    assert 0 < kept <= len(re.findall("^frame", said.stdout, re.M)) <= kept + 1 < 100
