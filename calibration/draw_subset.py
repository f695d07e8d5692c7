#!/usr/bin/env python
"""Copy a small calibration set out of a large folder of images, spread evenly over its sub-folders."""

from __future__ import annotations

import argparse
import itertools
import random
import shutil
from pathlib import Path

from vitis_offload.media.images import find_images


def draw(images: list[Path], count: int, seed: int) -> list[Path]:
    """One from each folder in turn, so that a large class cannot crowd out the others."""
    shuffled = random.Random(seed).sample(images, len(images))
    folders: dict[Path, list[Path]] = {}
    for image in shuffled:
        folders.setdefault(image.parent, []).append(image)
    return [image for turn in itertools.zip_longest(*folders.values()) for image in turn if image][:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path)
    parser.add_argument("--count", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chosen = draw(find_images(arguments.source), max(0, arguments.count), arguments.seed)
    if not chosen:
        parser.error(f"there are no images in {arguments.source}, or --count is 0")
    if arguments.destination.is_file() or (arguments.destination.exists() and any(arguments.destination.iterdir())):
        parser.error(f"{arguments.destination} is not an empty folder")
    arguments.destination.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(chosen):
        shutil.copyfile(image, arguments.destination / f"{index:04}_{image.name}")
    print(f"Copied {len(chosen)} images to {arguments.destination}.")


if __name__ == "__main__":
    main()
