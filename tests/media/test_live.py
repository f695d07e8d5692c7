"""Cameras, network streams and pipelines, with a mock in place of OpenCV's capture: nothing is opened."""

import threading
import time

import cv2
import numpy as np
import pytest

from vitis_offload.errors import OffloadError
from vitis_offload.media import live, video
from vitis_offload.media.capture import Mode
from vitis_offload.media.frames import as_frame
from vitis_offload.media.overlap import overlapped

ADDRESS, PIPELINE = "rtsp://me:secret@camera.invalid/1", "v4l2src ! video/x-raw,format={} ! appsink"


@pytest.fixture
def capture(monkeypatch):
    class Capture:
        opens, settings, frames, isOpened, release = True, {}, iter(()), lambda self: self.opens, lambda _: None

        def __init__(self, *arguments):
            Capture.arguments = arguments

        def get(self, key):
            return self.settings.get(key, 0)

        def set(self, key, value):
            self.settings[key] = value

        def read(self):
            return True, next(self.frames, None)

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    return Capture


def test_a_slow_reader_gets_the_newest_frame(capture):
    may_come, asked = threading.Semaphore(1), threading.Semaphore(0)

    def coming():
        for level in range(10):
            may_come.acquire()
            yield np.full((2, 2, 3), level, np.uint8)
            asked.release()

    def work(frame):
        level = int(frame.pixels[0, 0, 0])
        may_come.release(3)  # three more come meanwhile
        assert all(asked.acquire(timeout=20) for _ in range(4 if not level else 3 * (level < 9)))
        return level

    capture.frames = coming()
    source = video.Source(ADDRESS, retry=0)
    assert list(overlapped(work, source.frames(), 1, threading.Event(), ahead=False)) == [0, 3, 6, 9]
    assert source.dropped == 6 and source.ended_early() and capture.arguments == (ADDRESS,)


def test_a_password_is_never_shown(capture):
    assert video.is_stream(ADDRESS) and video.Source(ADDRESS).name == "rtsp://camera.invalid/1"
    capture.opens = False
    with pytest.raises(OffloadError, match=r"Cannot open rtsp://camera\.invalid/1\. Check"):
        video.Source(ADDRESS)


@pytest.mark.parametrize(("form", "shape"), [("NV12", (6, 8)), ("(string)YUY2", (4, 8, 2)), ("BGR", (4, 8, 3))])
def test_a_pipelines_frames_are_taken_as_they_come(capture, form, shape):
    capture.frames = iter([np.full(shape, 128, np.uint8)])
    (frame,) = video.Source(PIPELINE.format(form), retry=0).frames()
    assert frame.pixels.shape == as_frame(frame.pixels).shape == (4, 8, 3) and capture.arguments[1] == cv2.CAP_GSTREAMER


def test_pipelines_that_cannot_be_read(capture, monkeypatch):
    capture.frames = iter([np.zeros((6, 8), np.uint8)])
    with pytest.raises(OffloadError, match="format=NV12 ! appsink"):
        list(video.Source(PIPELINE.format("I420")).frames())
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(OffloadError, match="no GStreamer"):
        video.Source(PIPELINE.format("NV12"))


def test_a_pipeline_that_reads_a_file_loses_no_frame(capture):
    capture.frames, source = iter(np.zeros((9, 2, 2, 3), np.uint8)), video.Source("filesrc location=a.mp4 ! appsink")
    assert len([time.sleep(0.002) for _ in source.frames()]) == 9 and not source.ended_early()


@pytest.mark.parametrize("gap", [0, 8])
def test_a_camera_gives_its_yuyv_unless_its_rows_have_gaps(capture, gap):
    sizes = {cv2.CAP_PROP_FRAME_HEIGHT: 4, cv2.CAP_PROP_FRAME_WIDTH: 8}
    capture.settings |= {cv2.CAP_PROP_FOURCC: cv2.VideoWriter_fourcc(*"YUYV"), **sizes}
    capture.frames = iter([np.zeros((1, 4 * (16 + gap)), np.uint8), *[np.zeros((4, 8, 3), np.uint8)] * bool(gap)])
    (frame,) = video.Source("0", retry=0).frames()
    assert frame.pixels.shape == (4, 8, 3) and capture.arguments == (0, cv2.CAP_V4L2)  # and not through GStreamer
    assert isinstance(frame.pixels, np.ndarray) == capture.settings[cv2.CAP_PROP_CONVERT_RGB] == bool(gap)


def test_a_source_that_falls_silent_is_given_up(capture, monkeypatch):
    """GStreamer's read never returns."""
    never = threading.Event()

    def coming():
        yield np.zeros((2, 2, 3), np.uint8)
        never.wait(60)

    monkeypatch.setattr(live, "_SILENT_SECONDS", 1)
    capture.frames = coming()
    source = video.Source(ADDRESS, retry=0)
    assert len(list(source.frames())) == 1 and source.ended_early() and capture.frames.gi_running
    never.set()


def test_an_address_that_never_answers_is_given_up(capture, monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(live, "_OPENING_SECONDS", 0.1)
    capture.isOpened = lambda _: never.wait(60) and False
    with pytest.raises(OffloadError, match="does not answer"):
        video.Source(ADDRESS)
    never.set()


def test_a_lost_camera_is_tried_again(capture):
    visits, told = iter([[1], None, None, [2]]), []  # each try that fails asks twice: V4L2, and then any

    def plug(self, *arguments):
        levels = next(visits, None)
        self.opens, self.frames = bool(levels), (np.full((2, 2, 3), level, np.uint8) for level in levels or ())

    capture.__init__ = plug
    source = video.Source("0", tell=told.append)
    frames = source.frames()
    assert [next(frames).pixels[0, 0, 0] for _ in range(2)] == [1, 2] and not source.is_lost
    assert told == ["0 is lost. Trying again.", "0 is back."]
    frames.close()


def test_a_camera_is_asked_and_says_what_it_gave(capture):
    told = []
    capture.set = lambda self, key, value: self.settings.update({key: min(value, 15) if key == 5 else value})
    source = video.Source("0", Mode((640, 360), 30, "mjpeg").checked(), 0, told.append)
    assert source.camera == Mode((640, 360), 15, "MJPG") and next(iter(capture.settings)) == cv2.CAP_PROP_FOURCC
    assert told[0].endswith("30 frames a second, and gives 640x360, MJPG, 15 frames a second.")
    with pytest.raises(OffloadError, match="Only a camera"):
        video.Source(ADDRESS, Mode(fps=5))
