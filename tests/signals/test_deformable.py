"""Deformable convolutions, against torchvision and ONNX Runtime."""

import numpy as np
from comparing import same_as_onnx_runtime, same_as_torch, saved_nodes
from onnx import helper
from support import Net, noise
from torchvision.ops import DeformConv2d


def test_torchvisions():
    def forward(plain, grouped, depthwise, x, offsets):
        few = offsets[:, :, :4, :5]
        return plain(x, offsets[:, :18]), grouped(x, few, few[:, :12].sigmoid()), depthwise(x, offsets[:, :2] * 50)

    grouped = DeformConv2d(6, 9, (2, 3), (2, 1), (1, 0), (2, 2), groups=3, bias=False)
    model = Net(forward, DeformConv2d(6, 4, 3, padding=1), grouped, DeformConv2d(6, 6, 1, groups=6))
    same_as_torch(model, noise((2, 6, 7, 9)), 2 * noise((2, 24, 7, 9), 1))


def test_wild_offsets_read_nothing():
    offsets = np.resize(np.float32([1e30, -1e30, 1e19, 3e9]), (1, 2, 4, 4))
    model = Net(lambda conv, *x: conv(*x), DeformConv2d(2, 2, 1, bias=False))
    same_as_torch(model, noise((1, 2, 4, 4)), offsets)


def test_onnxs(tmp_path):
    options = {"pads": [1, 0, 0, 2], "strides": [1, 2], "group": 2, "offset_group": 2}
    nodes = [
        helper.make_node("DeformConv", ["x", "w", "offsets", "bias", "mask"], ["y"], **options),
        helper.make_node("DeformConv", ["x", "one", "x"], ["y plain"], offset_group=2),
    ]
    shapes = {"w": (6, 2, 2, 2), "offsets": (1, 16, 5, 4), "bias": (6,), "mask": (1, 8, 5, 4), "one": (3, 4, 1, 1)}
    path = saved_nodes(tmp_path, nodes, (1, 4, 5, 6), {name: noise(shape) for name, shape in shapes.items()}, opset=19)
    same_as_onnx_runtime(path, noise((1, 4, 5, 6), 1))
