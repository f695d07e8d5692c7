"""Tiny models for depth, points and text, whose answers are known from their photos."""

import functools
import tempfile
from pathlib import Path

import cv2
import numpy as np
import torch
from support import Net, write_photos
from torch import nn

import vitis_offload

ALPHABET, STEPS = "a#é", 12
_folder = tempfile.TemporaryDirectory()


def _conv(weight, bias, stride):
    conv = nn.Conv2d(weight.shape[1], weight.shape[0], weight.shape[2:], stride)
    conv.weight.data, conv.bias.data = weight.float(), torch.as_tensor(bias).float()
    return conv


def _colours(kernel):
    """Each channel's mean over a cell."""
    return torch.eye(3)[:, :, None, None].repeat(1, 1, *kernel) / (kernel[0] * kernel[1])


def dots(places, size=(90, 150)):
    """A blurred red, green and blue dot."""
    y, x = np.mgrid[: size[0], : size[1]] + 0.5
    planes = [255 * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 200) for a, b in places]
    return np.dstack(planes[::-1]).astype(np.uint8)


def stripes(spelling):
    """A red, green or blue stripe for each character, and a black one for each dash."""
    colours = [[255 * (x == y) for y in ALPHABET[::-1]] for x in spelling.ljust(STEPS, "-")]
    return np.uint8(colours)[None].repeat(20, 0).repeat(10, 1)


def _reader(order, tail):
    """The blank is its class 0, or with another order its last."""
    weight = torch.cat([torch.zeros(1, 3, 8, 4), 10 * _colours((8, 4))])[order]
    conv = _conv(weight, torch.tensor([4.0, 0, 0, 0])[order], (8, 4))
    return Net(lambda conv, x: tail(conv(x)[:, :, 0]), conv)


def _kinds():
    generator, paths = np.random.default_rng(0), {"task": "text", "labels": Path(_folder.name, "characters.txt")}
    paths["labels"].write_text("\r\n".join(ALPHABET), encoding="utf-8")
    spots = [dots(generator.uniform(15, 75, (3, 2))) for _ in range(8)]
    lines = [stripes("".join(generator.choice(list(f"{ALPHABET}---"), 8))) for _ in range(8)]
    boxed = {"preprocess": "0to1", "letterbox": True, "padding": 0}
    depth = Net(lambda conv, x: conv(x)[:, 0], _conv(4 * _colours((2, 2))[:1], [1], 2))
    row = _conv(0.02 * torch.randn(12, 3, 16, 16), [2, 3, 0, 14, 4, -2, 8, 13, -1, 9, 8, 0], 1)
    return {
        "depth": (depth, (32, 48), None, {"task": "depth", "preprocessing": boxed}),
        "heatmaps": (_conv(_colours((2, 2)), [0] * 3, 2), (48, 48), spots, {"task": "points", "preprocessing": boxed}),
        "landmarks": (row, (16, 16), None, {"task": "points"}),
        "text": (_reader([0, 1, 2, 3], lambda y: y.transpose(1, 2).softmax(2)), (8, 4 * STEPS), lines, paths),
        "blank last": (_reader([1, 2, 3, 0], lambda y: y), (8, 4 * STEPS), lines, paths),
        "text in float": (_reader([0, 1, 2, 3], lambda y: y.permute(2, 0, 1).exp()), (8, 4 * STEPS), lines, paths),
    }


@functools.cache
def built(kind):
    torch.manual_seed(0)
    folder, (model, size, frames, options) = Path(_folder.name, kind), _kinds()[kind]
    for path, frame in zip(write_photos(folder / "photos", 8), frames or []):
        cv2.imwrite(str(path), frame)
    options = {"preprocessing": "0to1", "effort": "fast", **options}
    result = vitis_offload.build(model, (1, 3, *size), calib=folder / "photos", output=folder / "out", **options)
    assert result.report["subgraphs"]
    return result
