"""`offload run` with a detector: photos, videos and cameras."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest
from detectors import built
from support import PROJECT, STAND_IN, command, offload, program, write_photos
from test_api_mistakes import small_disk

import vitis_offload
from vitis_offload.cli import main
from vitis_offload.errors import OffloadError
from vitis_offload.media.overlap import overlapped
from vitis_offload.pipeline.writing import board_runtime


def write_video(path, count, codec="MJPG"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 12, (160, 90))
    for seed in range(count):
        writer.write(cv2.resize(np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8), (160, 90)))
    writer.release()
    return path


def frames_of(path):
    capture = cv2.VideoCapture(str(path))
    return [frame for frame in (capture.read()[1] for _ in range(5000)) if frame is not None]


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """In this process, which spares the imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vitis_offload.cli.process.tune", lambda: None)
    monkeypatch.setattr("vitis_offload.cli.process.end_as_for_ctrl_c", lambda: None)
    bundle = built("yolov8").path

    def call(*words, status=0):
        capfd.readouterr()
        returned, said = main(["run", str(bundle), *map(str, words)]), capfd.readouterr()
        assert returned == status, said.err
        return said

    return call


def test_photos(run, tmp_path):
    photos = write_photos(tmp_path / "in", 2)
    found = vitis_offload.load(built("yolov8")).predict(photos[0], conf=0.3)
    entry = json.loads(run("in", "-o", "drawn", "--conf", 0.3, "--json").out)["results"][0]
    assert len(found) and np.allclose(entry["boxes"], found.boxes, atol=0.02) and entry["names"] == found.names
    assert sorted(os.listdir("drawn")) == ["photo0_boxes.jpg", "photo1_boxes.jpg"]
    assert found.names[0] in run(photos[0], "-o", "one.png", "--conf", 0.3).out
    assert np.array_equal(cv2.imread("one.png"), found.draw())
    run("in", "-o", "boxes.json", "--conf", 0.3)
    assert json.loads((tmp_path / "boxes.json").read_text())["results"][0]["scores"] == entry["scores"]
    assert "makes 2" in run("in", "-o", "one.png", status=2).err
    assert "from 0 to 1" in run("in", "--conf", 25, status=2).err


def test_a_video_keeps_its_frames_in_order(run, tmp_path):
    model, source = vitis_offload.load(built("yolov8")), write_video(tmp_path / "in.avi", 9)
    result = json.loads(run(source, "-o", "out.mp4", "--threads", 3, "--json").out)
    assert result["frames"] == len(frames_of("out.mp4")) == 9 and result["fps"] > 0
    assert cv2.VideoCapture("out.mp4").get(cv2.CAP_PROP_FPS) == 12
    for entry, frame in zip(result["results"], frames_of(source)):
        assert np.allclose(entry["boxes"], model.predict(frame).boxes, atol=0.01)
    assert "4 frames at" in run(source, "-o", "out.jsonl", "--frames", 4).out
    run(source, "-o", "out.json")
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == result["results"][:4]
    assert json.loads((tmp_path / "out.json").read_text())["results"] == result["results"]


def test_a_truncated_video(run, tmp_path):
    for name, codec in (("in.avi", "MJPG"), ("in.mp4", "mp4v")):
        data = write_video(tmp_path / name, 20, codec).read_bytes()
        (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    assert "of its 20 frames" in run("in.avi", "-o", "out.mp4").err
    assert 5 < (count := len(frames_of("out.mp4"))) < 20
    assert "cut short" in run("in.mp4", "-o", "out.mp4", status=2).err
    assert len(frames_of("out.mp4")) == count and len(os.listdir()) == 3


def test_json_is_printed_as_the_frames_come(run, tmp_path, monkeypatch):
    def breaking(*arguments):
        yield from list(overlapped(*arguments))[:3]
        raise OffloadError("The DPU is gone.")

    monkeypatch.setattr("vitis_offload.runtime.stream.overlapped", breaking)
    printed = json.loads(run(write_video(tmp_path / "in.avi", 5), "--json", status=2).out)
    assert [entry["seconds"] for entry in printed["results"]] == [0, 0.0833, 0.1667]


def test_a_camera_runs_until_ctrl_c(run, monkeypatch):
    real = cv2.VideoCapture

    class Camera:
        count, isOpened, get, release = 0, lambda _: True, lambda *_: 0, lambda _: None

        def read(self):
            self.count += 1
            time.sleep(1 / 30)
            if self.count == 30:
                os.kill(os.getpid(), signal.SIGINT)
            return True, np.full((48, 64, 3), self.count % 256, np.uint8)

    monkeypatch.setattr(cv2, "VideoCapture", lambda source, *_: Camera() if source == 0 else real(source))
    results = json.loads(run(0, "-o", "out.avi", "--json").out)["results"]
    assert len(results) > 5 and 1 <= len(frames_of("out.avi")) - round(30 * results[-1]["seconds"]) < 10


def test_tracks_are_the_same_on_several_threads(run, tmp_path):
    scene = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (200, 90))
    writer = cv2.VideoWriter("in.avi", cv2.VideoWriter_fourcc(*"MJPG"), 12, (160, 90))
    for left in range(12):
        writer.write(scene[:, left : left + 160].copy())
    writer.release()
    model, results = vitis_offload.load(built("yolov8")), run("in.avi", "--track", "--threads", 4, "--json").out
    ids = [model.track(frame).ids.tolist() for frame in frames_of("in.avi")]
    assert [entry["ids"] for entry in json.loads(results)["results"]] == ids and set(ids[0]) & set(ids[-1])
    for frame in frames_of("in.avi")[::-1]:
        model.track(frame, stream="door")
    model.forget_tracks()
    for stream in (None, "door"):
        assert model.track(frames_of("in.avi")[0], stream=stream).ids.tolist() == ids[0]
    assert "#1 " in run("in.avi", "--track", "-o", "out.mp4").out
    assert "for a video" in run(write_photos(tmp_path / "in", 1)[0], "--track", status=2).err


@pytest.mark.parametrize("ending", ["SIGINT", "SIGHUP", "SIGTERM", "a closed pipe"])
def test_an_ending_on_a_dpu_leaves_a_playable_video(tmp_path, ending):
    words = ["run", built("yolov8").path, write_video(tmp_path / "in.avi", 3000), "-o", tmp_path / "out.mp4"]
    with subprocess.Popen(
        [sys.executable, "-m", "vitis_offload", *words],
        env={**os.environ, "PYTHONPATH": str(STAND_IN)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even if the tests run under nohup
    ) as process:
        assert any(line.startswith("frame 3:") for line in process.stdout)
        if ending in dir(signal):
            for _ in range(1 + (ending == "SIGHUP")):
                os.killpg(process.pid, getattr(signal, ending))
            process.communicate()
        process.stdout.close()
    assert process.returncode == (130 if ending in dir(signal) else 141) and len(os.listdir(tmp_path)) == 2
    assert 4 <= len(frames_of(tmp_path / "out.mp4")) < 3000


@pytest.mark.parametrize("name", ["out.mp4", "out.avi"])
def test_a_disk_that_fills_leaves_the_old_video(tmp_path, name):
    (tmp_path / name).write_text("old")
    words = ["run", built("yolov8").path, write_video(tmp_path / "in.avi", 6), "-o", name, "--device", "simulator"]
    assert "Could not write" in offload(*words, cwd=tmp_path, preexec_fn=small_disk, status=2).stderr
    assert (tmp_path / name).read_text() == "old" and len(os.listdir(tmp_path)) == 2


def test_overlapping_keeps_order_bounds_memory_and_passes_errors_on():
    read, together = [], threading.Barrier(3)

    def work(item):
        if item < 3:
            together.wait(20)  # only if three workers run at once
        return 1 / (20 - item)

    results = overlapped(work, (read.append(n) or n for n in range(1000)), 3, threading.Event())
    assert [next(results) for _ in range(5)] == [1 / (20 - n) for n in range(5)]
    time.sleep(0.1)
    assert len(read) <= 4 + 3 + 3
    with pytest.raises(ZeroDivisionError):
        list(results)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["yolov8", "attending"])
def test_a_video_goes_to_boxes_on_the_emulated_board(kind, tmp_path):
    program("qemu-aarch64", "qemu-user")
    board, launcher = board_runtime.cache_folder() / "emulated-board", built(kind).path / "offload"
    command([PROJECT / "board" / "emulate", board], env={"PYTHON": sys.executable})
    env = {"PATH": f"{board / 'bin'}:/usr/bin:/bin", "PYTHONPATH": str(STAND_IN), "PYTHONDONTWRITEBYTECODE": "1"}
    source = write_video(tmp_path / "in.avi", 3)
    result = json.loads(
        command([launcher, "run", source, "-o", tmp_path / "out.mp4", "--json", "--track"], env=env).stdout
    )
    assert result["device"] == "dpu" and result["frames"] == len(frames_of(tmp_path / "out.mp4")) == 3
    here = vitis_offload.load(built(kind)).track(frames_of(source)[0])
    # The two OpenCVs decode a little differently.
    assert result["results"][0]["scores"][0] == pytest.approx(here.scores[0], abs=0.03)
    assert result["results"][0]["ids"][:2] == [1, 2]
    photo = write_photos(tmp_path / "images", 1)[0]
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "photo0.txt").write_text("0 0.5 0.5 0.5 0.5")
    assert "--results" in command([launcher, "eval", "--data", photo.parent], env=env, cwd=tmp_path).stdout
    assert "mAP" in offload("eval", launcher.parent, "--data=.", "--results=coco_results.json", cwd=tmp_path).stdout
