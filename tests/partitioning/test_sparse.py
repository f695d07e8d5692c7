"""Readers that take a few values of a subgraph's int8 output where it lies."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from support import Net, analyse, noise
from torch import nn
from torch.nn import functional

from vitis_offload.cpu.strides import Strides
from vitis_offload.partitioning import reasons
from vitis_offload.pipeline.execution import HostModel
from vitis_offload.report import estimates

IMAGE, WHERE = (1, 3, 10, 12), (1, 7, 3, 2)


def places(where, size):
    """Some count from the end."""
    return (where * size).long().clamp(-size, size - 1)


def sampled(**options):
    return lambda y, where: functional.grid_sample(y, where, **{"align_corners": False, **options})


def deformable(y, where):
    """Three heads of four channels sample two maps, with two points on one and one on the other."""
    maps = y.flatten(2).reshape(3, 8, 120)[:, 2:6].split([96, 24], 2)
    grids = torch.cat([where, -where, where.flip(1)]).split([2, 1], 2)
    found = [sampled()(x.reshape(3, 4, size, -1), grid * 0.7 - 0.1) for x, grid, size in zip(maps, grids, (8, 4))]
    return (torch.cat(found, -1) * (2 * where[None, ..., 0])).sum(-1)


# Each with the operator that reads.
READERS = {
    "rows": ("take", lambda y, where: y.flatten(2).transpose(1, 2)[:, places(where, 120).flatten()]),
    "channels of a crop": ("take", lambda y, where: y[:, :, 1::2, 3:][:, places(where[0, :, :, 0], 24)]),
    "two indices": ("take", lambda y, where: y[0, :, places(where[..., 0], 10), places(where[..., 1], 12)]),
    "elements": ("gather_elements", lambda y, where: y.flip(3).gather(2, places(where, 10).abs().clamp(max=9))),
    "top of all": ("topk", lambda y, _: y.flatten(1).topk(9)[0]),
    "least of each row": ("topk", lambda y, _: y[:, 3:].topk(2, 3, largest=False)[0]),
    "bilinear": ("image.grid_sample", sampled()),
    "border": ("image.grid_sample", sampled(padding_mode="border", align_corners=True)),
    "transposed": ("image.grid_sample", lambda y, where: sampled()(y[:, 5:8].transpose(2, 3), where)),
    "every other channel": ("image.grid_sample", lambda y, where: sampled()(y[:, ::2], where)),
    "nearest, reflected": ("image.grid_sample", sampled(mode="nearest", padding_mode="reflection")),
    "weighted": ("sum", deformable),
    "weighted, as tokens": ("permute_dims", lambda y, where: deformable(y, where).reshape(12, 7).T),
}


def model_of(read):
    torch.manual_seed(0)
    return Net(lambda conv, x, where: read(conv(x), where), nn.Conv2d(3, 24, 1)).eval()


def on_levels(partition, names, path):
    """The CPU's part, after a subgraph that answers with noise, and whose channels have scales and offsets."""
    (subgraph,) = partition.subgraphs
    graph, generator = subgraph.graph.rebuilt(), np.random.default_rng(0)
    for port in graph.outputs:
        port.fix, (port.scale, port.offset) = 5, generator.uniform(0.5, 2, (2, port.shape[2])).astype(np.float32)
    levels = [generator.integers(-128, 128, (1, *port.shape), np.int8) for port in graph.outputs]
    return HostModel(partition, names, path, {subgraph.name: graph}).bound({subgraph.name: lambda _: levels})


def check(analysis, op, folder):
    """Returns the int8 route."""
    partition, names, inputs = analysis.partition, analysis.imported.input_names, [noise(IMAGE), noise(WHERE, 1)]
    assert op in [node.op for node in partition.readings]
    assert partition.subgraphs and not partition.converted_whole
    in_float = HostModel(partition, names, folder / "float.so").bound()(inputs)
    np.testing.assert_allclose(in_float[0], analysis.model.run(*inputs)[0], atol=2e-5)
    whole = replace(partition)
    whole.readings = {}
    ours, theirs = (on_levels(x, names, folder / f"{at}.so") for at, x in enumerate((partition, whole)))
    np.testing.assert_allclose(ours(inputs)[0], theirs(inputs)[0], atol=3e-3)  # a tenth of a level
    assert estimates.frame(partition, 0)["conversions_ms"] < estimates.frame(whole, 0)["conversions_ms"]
    return ours


@pytest.mark.parametrize("name", READERS)
def test_it_gives_what_converting_everything_gives(name, tmp_path):
    op, read = READERS[name]
    run = check(analyse(model_of(read), IMAGE, WHERE), op, tmp_path)
    if name in ("bilinear", "border"):
        for wild in (np.nan, np.inf, -1e30):
            assert np.isfinite(run([noise(IMAGE), np.full(WHERE, wild, np.float32)])[0]).all()


def test_onnxs_gather_of_coordinates(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        points (float[1, 3, 10, 12] x, float[1, 7, 3, 2] where) => (float[1, 7, 3, 4] y)
        <float[4, 3, 1, 1] w = {1, 2, 3, 4, 5, 6, 6, 5, 4, 3, 2, 1}, float low = {-9}, float high = {9}> {
            map = Conv(x, w)
            last = Transpose<perm = [0, 2, 3, 1]>(map)
            far = Mul(where, high)
            near = Clip(far, low, high)
            places = Cast<to = 7>(near)
            y = GatherND<batch_dims = 1>(last, places)
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    check(analyse(tmp_path / "model.onnx"), "gather_nd", tmp_path)


def test_an_output_that_is_also_used_whole_is_charged_for():
    partition = analyse(model_of(lambda y, where: (sampled()(y, where), y.sin())), IMAGE, WHERE).partition
    assert partition.readings and partition.converted_whole


def test_only_regular_places_have_strides():
    merged = np.arange(120).reshape(2, 3, 4, 5).transpose(2, 0, 3, 1)[::-1, :, 1::2].reshape(8, 6)
    assert np.array_equal(Strides.of(merged).place(np.indices(merged.shape)), merged)
    assert Strides.of(np.array([0, 1, 3, 4, 9])) is Strides.of(np.array([[0, 1], [2, 4]])) is None


def test_endless_anchors_stay_in_float():
    anchors = torch.where(torch.rand(1, 4, 10, 12) > 0.9, torch.finfo(torch.float32).max, 0.5)
    model = Net(lambda a, b, x: b((a(x) + anchors).sigmoid()), nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1))
    found = analyse(model, IMAGE).partition.cpu_ops
    assert [node.op for node, why in found.items() if why is reasons.ENDLESS] == ["add", "sigmoid"]
