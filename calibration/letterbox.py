#!/usr/bin/env python
"""A pattern for preprocessing of your own, saved as an .npy for --calib. For this one, --letterbox is simpler."""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np

from vitis_offload.media.images import find_images, read_image

GREY = 114


def letterbox(image: np.ndarray, size: int) -> np.ndarray:
    """Use this same function on the board, before calling the bundle."""
    scale = size / max(image.shape[:2])
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    canvas = np.full((size, size, 3), GREY, np.uint8)
    top, left = (size - height) // 2, (size - width) // 2
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    return canvas.transpose(2, 0, 1).astype(np.float32) / 255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--size", type=int, default=160)
    arguments = parser.parse_args()
    paths = find_images(arguments.images)
    if not paths:
        parser.error(f"there are no images in {arguments.images}")
    np.save(arguments.output, np.stack([letterbox(read_image(path), arguments.size) for path in paths]))


if __name__ == "__main__":
    main()
