#!/usr/bin/env python
"""Whether a classifier's answers stay when a camera's frame is reduced before it is resized.

Each labelled photo is enlarged to 1080 rows and given a sensor's noise. It then goes to the float model by our
resizing, and by Pillow's exact filter.
"""

from __future__ import annotations

import argparse
import csv
import os
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from vitis_offload.frontend.loading import load_model
from vitis_offload.media.preprocess import Preprocessing, image_size

DATA = Path(os.environ.get("OFFLOAD_TEST_DATA", Path(__file__).parents[2] / "shared"))
ROWS, NOISE = 1080, 4


def frame_of(path: Path) -> np.ndarray:
    photo = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
    frame = cv2.resize(photo, (ROWS * photo.shape[1] // photo.shape[0], ROWS), interpolation=cv2.INTER_CUBIC)
    noise = cv2.randn(np.empty(frame.shape, np.int16), (0,) * 3, (NOISE,) * 3)
    return cv2.add(frame, noise, dtype=cv2.CV_8U)


def by_pillow(frame: np.ndarray, steps: Preprocessing, size: tuple[int, ...]) -> np.ndarray:
    (height, rows), (width, columns) = steps.geometry(frame.shape[:2], size)
    resized = Image.fromarray(frame).resize((width, height), Image.Resampling[steps.interpolation.upper()])
    return np.asarray(resized)[np.ix_(rows, columns)]


def main(name: str) -> None:
    model = load_model(name, None)
    steps, shape = model.preprocessing, model.examples[0].shape
    assert steps is not None
    size, rows = image_size(shape), []
    folder = DATA / "imagenet" / "val"
    for file, label, *_ in csv.reader((folder / "labels.csv").read_text().splitlines()):
        if not label.isdigit():  # the heading
            continue
        frame = frame_of(folder / file)
        ours, exact = steps.resized(frame, size), by_pillow(frame, steps, size)
        answers = [model.run(steps.normalised(pixels, shape))[0].argmax() for pixels in (ours, exact)]
        right = [100 * (answer == int(label)) for answer in answers]
        rows.append([*right, 100 * (answers[0] == answers[1]), np.abs(ours - exact.astype(int)).mean()])
    summary = "top-1 {:.2f} reduced and {:.2f} exact; {:.1f}% of the answers agree; levels differ by {:.2f}"
    print(f"{len(rows)} photos:", summary.format(*np.mean(rows, 0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="timm:resnet18.a1_in1k")
    main(parser.parse_args().model)
