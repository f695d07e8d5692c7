"""Frames of every kind against OpenCV and a plain NumPy filter. The emulated board runs this too."""

import math

import cv2
import numpy as np

from vitis_offload.media.fitting import INTERPOLATIONS
from vitis_offload.media.frames import ORDERS, as_frame, frame_in
from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.runtime.input_table import InputTable

FITS = [{}, {"crop": 0.875}, {"letterbox": "centre"}, {"letterbox": "top-left"}]


def filtered(image, size, cubic):
    """Along axis 0, as Pillow does but in float32."""
    scale = len(image) / size
    width, centres = max(scale, 1), (np.arange(size) + 0.5) * scale
    reach = width * (2 if cubic else 1)
    taps = np.floor(centres - reach + 0.5).astype(int)[:, None] + np.arange(2 * math.ceil(reach) + 1)
    x = np.abs(taps + 0.5 - centres[:, None]) / width
    keys = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((-0.5 * x + 2.5) * x - 4) * x + 2, 0))
    weights = (keys if cubic else np.maximum(0, 1 - x)) * ((taps >= 0) & (taps < len(image)))
    total = np.full((size, *image.shape[1:]), 0.5, np.float32)
    for rows, shares in zip(taps.clip(0, len(image) - 1).T, (weights / weights.sum(1, keepdims=True)).T):
        total += image[rows] * shares.astype(np.float32)[:, None, None]
    return total.clip(0, 255).astype(np.uint8)


def expected(bgr, steps, size):
    (height, rows), (width, columns) = steps.geometry(bgr.shape[:2], size)
    if steps.interpolation == "opencv":
        resized = cv2.resize(np.ascontiguousarray(bgr), (width, height))
    else:
        cubic = steps.interpolation == "bicubic"
        resized = filtered(filtered(bgr.swapaxes(0, 1), width, cubic).swapaxes(0, 1), height, cubic)
    padded = np.pad(resized, [(size[0],) * 2, (size[1],) * 2, (0, 0)], constant_values=114)
    return padded[np.ix_(np.add(rows, size[0]), np.add(columns, size[1]))][:, :, :: 1 if steps.bgr else -1]


def made(random, order, rows, columns):
    """With gaps between its rows."""
    shape = {"nv12": (rows * 3 // 2, columns), "yuyv": (rows, columns, 2)}.get(order, (rows - 1, columns - 1, 3))
    return frame_in(random.integers(0, 256, (shape[0], shape[1] + 3, *shape[2:]), np.uint8)[:, 3:], order)


def check(count, opencv_slack=0):
    """OpenCV's builds for ARM may round a resized pixel otherwise."""
    random = np.random.default_rng(0)
    for case in range(count):
        size, order = tuple(random.integers(1, 50, 2).tolist()), ORDERS[case % 4]
        steps = Preprocessing(interpolation=INTERPOLATIONS[case % 3], bgr=case % 5 < 2, **FITS[random.integers(4)])
        tables = random.integers(-128, 128, (3, 256))[[0, 1, 2] if case % 7 < 3 else [0, 0, 0]]
        route, step = InputTable(tables.tolist(), steps, size), random.integers(1, 4)
        whole = [side * step + (order in ORDERS[:2] or side * step % 2) for side in size]  # which has quicker loops
        for sides in (2 * random.integers(1, 70, 2), whole, whole):
            frame = made(random, order, *sides)
            levels, wanted = (
                steps.resized(frame, size)[:, :, :: 1 if steps.bgr else -1],
                expected(as_frame(frame), steps, size),
            )
            assert np.abs(levels - wanted.astype(int)).max() <= opencv_slack * (steps.interpolation == "opencv"), case
            assert np.array_equal(route.applied(frame)[0], tables[np.arange(3), levels]), case


def check_large(count):
    """A camera's frame is reduced first. On a picture with detail at every scale, that stays near Pillow's filter."""
    random = np.random.default_rng(0)
    sizes = [(224, 224), (33, 47), (480, 640), (500, 900), (3, 2), (100, 70), (161, 75), (60, 330)]
    for case in range(count):
        size, order, (rows, columns) = sizes[case % 8], ORDERS[case % 4 if case % 8 else 0], (486, 644)
        steps = Preprocessing(interpolation=INTERPOLATIONS[case % 3 % 2], bgr=case % 5 < 2, **FITS[case // 2 % 4])
        shape = {"nv12": (rows * 3 // 2, columns), "yuyv": (rows, columns, 2)}.get(order, (rows, columns, 3))
        layers = (random.normal(0, 4 * cell**0.5, (rows // cell, columns // cell, *shape[2:])) for cell in (2, 9, 160))
        picture = 128 + sum(cv2.resize(layer, shape[1::-1]) for layer in layers)
        picture[50:90, 200:300], picture[90:130, 200:300] = 0, 255  # a cubic overshoots here, and differs most
        frame = frame_in(picture.clip(0, 255).astype(np.uint8), order)
        levels = steps.resized(frame, size)[:, :, :: 1 if steps.bgr else -1]
        errors = levels - expected(as_frame(frame), steps, size).astype(int)
        assert abs(errors.mean()) < 0.6 and np.abs(errors).mean() < 1 and np.abs(errors).max() < 48, case


def check_whole_boxes():
    """Where boxes alone give the width, every row of a frame without detail downwards is their averages."""
    random = np.random.default_rng(0)
    for case, (columns, factor) in enumerate([(640, 1), (640, 2), (640, 3), (341, 2), (221, 3), (130, 5)] * 2):
        steps = Preprocessing(interpolation=INTERPOLATIONS[case // 6], crop=None, bgr=case % 4 < 2)
        row = random.integers(0, 256, (1, columns * factor, 3), np.uint8)
        averages = row.reshape(columns, factor, 3).mean(1)[:, :: 1 if steps.bgr else -1]
        levels = steps.resized(frame_in(row.repeat(500, 0), "bgr"), (300, columns))[:, :, :: 1 if steps.bgr else -1]
        assert np.abs(levels - averages).max() <= 0.51, case


def check_lines():
    """A large input's table is computed where it is a line, which must change no byte."""
    random, steps, size = np.random.default_rng(0), Preprocessing(interpolation="opencv", crop=None), (371, 357)
    frame = frame_in(random.integers(0, 256, (*size, 3), np.uint8), "bgr")
    levels = steps.resized(frame, size)[:, :, ::-1]
    for case in range(40):
        slopes, starts = random.uniform(-5, 5, (3, 1)) / (1 + case % 7), random.uniform(-150, 150, (3, 1))
        tables = np.floor(slopes * (np.arange(256) - 128) + starts).clip(-128, 127).astype(int)
        tables[1, 100] ^= case % 5 == 0  # not quite a line
        assert np.array_equal(InputTable(tables.tolist(), steps, size).applied(frame)[0], tables[np.arange(3), levels])


if __name__ == "__main__":
    check_lines()
    check_whole_boxes()
    check_large(8)
    check(120, opencv_slack=1)
