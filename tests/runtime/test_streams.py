"""`model.stream`, and `predict` on a list."""

import gc
import itertools
import json
import pickle
import threading
import time
import tracemalloc

import cv2
import numpy as np
import pytest
from detectors import built
from support import write_photos
from torch import nn

import vitis_offload
from vitis_offload import OffloadError
from vitis_offload.media.frames import JpegFrame


def scenes(count, size=(160, 90)):
    return [cv2.resize(np.random.default_rng(n).integers(0, 256, (3, 4, 3), np.uint8), size) for n in range(count)]


@pytest.fixture(scope="module")
def model():
    return vitis_offload.load(built("yolov8"))


@pytest.fixture
def camera(monkeypatch):
    """In place of OpenCV's capture. It gives its `frames` again and again."""

    class Camera:
        frames, settings, released, isOpened = scenes(1), {}, threading.Event(), lambda _: True

        def __init__(self, *_):
            self.coming = itertools.cycle(self.frames)

        def get(self, key):
            return self.settings.get(key, 0)

        def set(self, key, value):
            self.settings[key] = value

        def read(self):
            time.sleep(0.005)
            return True, next(self.coming)

        def release(self):
            self.released.set()

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    return Camera


def test_a_reused_buffer_gives_predicts_answers_in_order(model):
    frames, buffer = scenes(12), np.empty((90, 160, 3), np.uint8)
    reused = (np.copyto(buffer, frame[:, :, ::-1]) or buffer for frame in frames)
    results = list(model.stream(reused, 0.3, order="rgb", threads=3))
    assert [found.index for found in results] == list(range(12)) and sum(map(len, results))
    for found, expected, frame in zip(results, model.predict(frames, 0.3), frames):
        assert np.array_equal(found.boxes, expected.boxes) and np.array_equal(found.frame, frame)
    assert results[5][:1].index == pickle.loads(pickle.dumps(results[5])).index == 5


def test_a_video_is_tracked(model, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "in.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (160, 90))
    for left in range(8):
        writer.write(scenes(1, (200, 90))[0][:, left : left + 160].copy())
    writer.release()
    results = list(model.stream(tmp_path / "in.avi", track=True, threads=3))
    assert [found.time for found in results] == pytest.approx(np.arange(8) / 10) and len(results[-1].ids)
    assert [x.ids.tolist() for x in results] == [model.track(x.frame, stream="same").ids.tolist() for x in results]


def test_a_raised_threshold_ends_the_tracks_below_it(model):
    stream = model.stream(scenes(1) * 12, track=True)
    first = next(stream)
    least = float(first.scores.mean())
    stream.settings.options = stream.settings.options._replace(conf=least)
    last = list(stream)[-1]
    assert first.scores.min() < least < last.scores.min() and last.ids.min() > first.ids.max()


def test_folders_and_tensors_for_every_task(classifier, segmenter, tmp_path):
    photos = write_photos(tmp_path / "in", 3)
    for bundle, answer in ((classifier, lambda found: found.scores), (segmenter, np.asarray)):
        model = vitis_offload.load(bundle)
        for photo, found in zip(photos, model.stream(tmp_path / "in"), strict=True):
            assert np.array_equal(answer(found), answer(model.predict(photo))) and found.path == str(photo)
            assert found.draw().shape == found.frame.shape and not np.array_equal(found.draw(), found.frame)
        np.save(tmp_path / "x.npy", np.concatenate([model.preprocess(photo) for photo in photos]))
        assert [found.index for found in model.stream(tmp_path / "x.npy")] == [0, 1, 2]
    assert json.dumps(int(found.max())) and type(found == 1) is np.ndarray


def test_raw_outputs_have_their_frame_too(photos, tmp_path):
    options = {"calib": photos, "preprocessing": "0to1", "task": "raw", "effort": "fast", "schedule": "safe"}
    model = vitis_offload.load(vitis_offload.build(nn.Conv2d(3, 4, 3), (1, 3, 8, 8), output=tmp_path / "b", **options))
    (found,) = model.stream(scenes(1))
    assert np.array_equal(found, model.predict(found.frame)) and found.index == 0
    whole, empty = model.predict(found.frame, regions=[[0, 0, 160, 90], [5, 5, 5, 5]])
    assert np.array_equal(whole, found) and not empty.size


@pytest.mark.parametrize("leaving", ["break", "an error", "close"])
def test_leaving_the_loop_frees_the_camera_and_the_threads(model, camera, leaving):
    before, stream = set(threading.enumerate()), model.stream(0, threads=2)
    if leaving == "close":
        assert [next(stream).index for _ in range(2)] == [0, 1]
        stream.close()
    elif leaving == "break":
        for _ in stream:
            break
        with pytest.raises(OffloadError, match="was closed"):
            next(stream)
    else:
        with pytest.raises(ZeroDivisionError):
            for found in stream:
                1 / (2 - found.index)
    assert camera.released.wait(20)
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
        assert not thread.is_alive()


def test_a_camera_that_stays_away_is_an_error(model, camera):
    camera.__init__ = lambda self, *_: setattr(self, "coming", itertools.chain(scenes(1), itertools.repeat(None)))
    with pytest.raises(OffloadError, match="0 was lost after 1 frames"):
        list(model.stream(0, reconnect=0))


def test_mjpeg_is_decoded_small_by_the_workers(model, camera, monkeypatch):
    (scene,), decode, calls = scenes(1, (768, 432)), cv2.imdecode, []
    data = cv2.imencode(".jpg", scene)[1].reshape(1, -1)
    camera.frames = [data, data[:, :9], data]  # the second is damaged
    monkeypatch.setattr(cv2, "imdecode", lambda *x: calls.append((threading.current_thread().name, x[1])) or decode(*x))
    stream = model.stream(0, size=(768, 432), format="MJPG")
    found = list(itertools.islice(stream, 6))[-1]
    assert stream.camera.size == (768, 432) and not camera.settings[cv2.CAP_PROP_CONVERT_RGB]
    assert {(name[:10], flags & 127) for name, flags in calls} == {("ThreadPool", cv2.IMREAD_REDUCED_COLOR_8)}
    small = model.predict(decode(data, cv2.IMREAD_REDUCED_COLOR_8))
    assert len(found) and np.allclose(found.boxes, small.boxes * 8, atol=0.01) and found.frame.shape == scene.shape
    calls.clear()
    model.answer(JpegFrame(cv2.imencode(".jpg", scene[:90, :160])[1], (90, 160, 3)))
    assert calls[0][1] & 127 == cv2.IMREAD_COLOR  # half of it would be less than the input


@pytest.mark.slow
def test_memory_is_flat_from_2000_to_20000_frames(classifier, monkeypatch):
    model, frame, held = vitis_offload.load(classifier), scenes(1, (16, 16))[0], {}
    outputs = model.infer(model.prepare(frame))
    monkeypatch.setattr(model, "infer", lambda _: outputs)  # the network would take minutes, and holds nothing new
    gc.disable()  # in a large program it comes too seldom to hide what a frame leaves in a cycle
    tracemalloc.start()
    try:
        for found in model.stream(itertools.repeat(frame, 20_000), threads=2):
            if found.index in (2000, 19_990):
                held[found.index] = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held[19_990] - held[2000] < 100_000


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, {}, "iterable of frames"),
        ("nowhere.mp4", {}, "no file"),
        ("nowhere", {}, "no file"),
        ([None], {}, "cv2.imread gives None"),
        ([], {"size": (640, 480)}, "Only a camera"),
        (0, {"size": "720p"}, "width and height"),
        ([], {"threads": 0}, "from 1 to 64"),
        ([], {"conf": 25}, "from 0 to 1"),
    ],
)
def test_mistakes(model, source, options, message):
    with pytest.raises(OffloadError, match=message):
        list(model.stream(source, **options))
