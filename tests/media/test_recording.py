"""What was recorded outlasts a full disk, for which a limit on the size of files stands."""

import contextlib
import json
import os
import re
import resource

import av
import cv2
import numpy as np
import pytest

from vitis_offload.errors import DeviceError, OffloadError
from vitis_offload.media.recording import CODECS, recording


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def content(path, number):
    if path.suffix not in CODECS:
        return {"frame": number, "padding": "x" * 999}
    return cv2.resize(np.random.default_rng(number).integers(0, 256, (12, 16, 3), np.uint8), (160, 96))


def frames_in(path):
    if path.suffix == ".json":
        return len(json.loads(path.read_text())["results"])
    if path.suffix == ".jsonl":
        return len([json.loads(line) for line in path.read_text().splitlines()])
    with av.open(str(path)) as file:
        return sum(1 for _ in file.decode(video=0))


@pytest.mark.parametrize("size", [200_000, 600_000])
@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv", ".json", ".jsonl"])
def test_a_full_disk_stops_at_once_and_keeps_the_recording(tmp_path, suffix, size):
    path = tmp_path / f"out{suffix}"
    with pytest.raises(OffloadError, match="Could not write") as raised, room_for(size), recording(path, 30) as add:
        for number in range(2000):
            add(content(path, number), number / 30)
    last = int(re.search(r"ends with frame (\d+)", str(raised.value))[1])
    assert os.listdir(tmp_path) == [path.name] and frames_in(path) == last + 1 >= number - 1
    assert path.stat().st_size > size / 10


@pytest.mark.parametrize("suffix", [".mp4", ".json"])
def test_any_fault_keeps_the_recording_and_the_older_file(tmp_path, suffix):
    (path := tmp_path / f"out{suffix}").write_text("old")
    with pytest.raises(DeviceError, match=rf"hung\. .*out2\{suffix}"), recording(path, 30) as add:
        for number in range(9):
            add(content(path, number), number / 30)
        raise DeviceError("The DPU hung.")
    assert path.read_text() == "old" and frames_in(tmp_path / f"out2{suffix}") >= 8


def test_the_hours_for_which_a_camera_was_away_are_left_out(tmp_path):
    with recording(path := tmp_path / "out.avi", 10) as add:
        for number, seconds in enumerate([0, 0.1, 9000, 9000.1]):
            add(content(path, number), seconds)
    assert frames_in(path) == 13
