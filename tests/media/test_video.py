"""Videos as phones and editors make them, and as disks and networks spoil them."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from vitis_offload.errors import OffloadError
from vitis_offload.media import video
from vitis_offload.media.recording import recording

STEADY, SLOWING, QUICKENING = range(90), [*range(30), *range(30, 90, 4)], [*range(0, 60, 4), *range(60, 90)]


def made(path, ticks=STEADY, sound_seconds=0, **options):
    """A tick is 1/30 s, and a frame's brightness tells its tick. Frames before tick 0 are hidden, as by a trim."""
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream("libx264", 30, width=64, height=48, gop_size=15)
        sound = file.add_stream("aac", 8000) if sound_seconds else None
        for tick in ticks:
            noise = np.random.default_rng(abs(tick)).integers(0, 40, (48, 64, 1), np.uint8)
            frame = av.VideoFrame.from_ndarray(noise.repeat(3, 2) + np.uint8(2 * max(tick, 0)), "bgr24")
            frame.pts, frame.time_base = tick, Fraction(1, 30)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*sound.encode(silence), *sound.encode()])
    return path


def copied(path):
    """The source, once read, and the ticks that the copy shows at each 1/30 s."""
    source, copy = video.Source(str(path)), path.with_name("copy.avi")
    with recording(copy, source.steady_fps()) as write:
        for frame in source.frames():
            write(*frame)
    assert cv2.VideoCapture(str(copy)).get(cv2.CAP_PROP_FPS) == pytest.approx(30, abs=0.5)
    return source, np.array([(frame.pixels.mean() - 19) / 2 for frame in video.Source(str(copy)).frames()])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("ticks", [STEADY, SLOWING, QUICKENING])
def test_a_copy_keeps_the_length_and_the_timing(tmp_path, suffix, ticks):
    source, shown = copied(made(tmp_path / f"in{suffix}", ticks))
    assert not source.ended_early() and not source.damage() and len(shown) == 90
    assert np.abs(shown - [max(tick for tick in ticks if tick <= now) for now in STEADY]).max() < 2


@pytest.mark.parametrize(("name", "ticks", "sound"), [("trimmed.mp4", range(-40, 90), 0), ("sound.mkv", STEADY, 5)])
def test_a_whole_file_that_counts_more_frames_is_not_cut_short(tmp_path, name, ticks, sound):
    source, shown = copied(made(tmp_path / name, ticks, sound))
    assert source.promised > 120 and len(shown) == 90 and not source.ended_early()


@pytest.mark.parametrize(("name", "options"), [("in.mp4", {"movflags": "faststart"}), ("in.mkv", {})])
def test_a_file_that_is_cut_short(tmp_path, name, options):
    path = made(tmp_path / name, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    source, shown = copied(path)
    assert 30 < len(shown) < 75 and source.ended_early()


def test_reading_goes_on_past_damage(tmp_path):
    data = bytearray((path := made(tmp_path / "in.mp4")).read_bytes())
    data[len(data) // 2 : len(data) * 11 // 20] = bytes(len(data) * 11 // 20 - len(data) // 2)
    path.write_bytes(data)
    source, shown = copied(path)
    assert len(shown) == 90 and shown[-1] == pytest.approx(89, abs=2) and not source.ended_early()
    assert "damaged at 1." in source.damage()[0]


def test_an_opencv_without_mp4_gives_the_converting_commands(tmp_path, monkeypatch):
    """As PetaLinux's. OpenCV's own MJPEG needs no library, so the AVI that is advised works there."""
    path, capture, writer = made(tmp_path / "my street.mp4"), cv2.VideoCapture, cv2.VideoWriter
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda backend: backend != cv2.CAP_FFMPEG)
    monkeypatch.setattr(cv2, "VideoCapture", lambda name: capture(name, cv2.CAP_OPENCV_MJPEG))
    monkeypatch.setattr(cv2, "VideoWriter", lambda name, *rest: writer(name, cv2.CAP_OPENCV_MJPEG, *rest))
    with pytest.raises(OffloadError, match=r"no H\.264.*\n  ffmpeg -i 'my street.mp4' .*libvpx.* 'my street.webm'"):
        video.Source(str(path))
    frame = np.zeros((48, 64, 3), np.uint8)
    advice = pytest.raises(OffloadError, match=r"ffmpeg -i out\.avi out\.mp4")
    with advice, recording(tmp_path / "out.mp4", 30) as write:
        write(frame, 0)
    with recording(tmp_path / "out.avi", 30) as write:
        write(frame, 0)
    assert len(list(video.Source(str(tmp_path / "out.avi")).frames())) == 1 and len(list(tmp_path.iterdir())) == 2
