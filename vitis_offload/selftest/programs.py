"""Writes the self-test: one tiny program for each instruction feature, and for each range that we use beyond AMD's."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import vitis_offload
from vitis_offload.bundle import contents
from vitis_offload.bundle.manifest import Manifest, SubgraphSpec
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import timing, xir, xmodel
from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.precedent import PRECEDENTS
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, LayerGraph, ancestors
from vitis_offload.graph.names import name_layers
from vitis_offload.ops import Add, ChannelMax, Concat, Input, Mul
from vitis_offload.ops.curve import GATE_FIX
from vitis_offload.ops.ramps import Line, Ramps
from vitis_offload.ops.synthetic import FIX, plain_pool, random_conv
from vitis_offload.pipeline.writing import board_runtime
from vitis_offload.pipeline.writing.folder import seal, staged
from vitis_offload.progress import Progress
from vitis_offload.selftest.runner import PROBES
from vitis_offload.selftest.timing_probes import probe_program, timing_probes
from vitis_offload.xmodels.attach import standalone_xmodel

# (name, what it tests, schedule, its last layer). The description of a precedent comes from that table.
Case = tuple[str, str, str, Layer]


def _input(height: int = 9, width: int = 11, channels: int = 20) -> Layer:
    return Input(shape=(height, width, channels), fix=FIX)


def _sum(*operands: Layer) -> Layer:
    return Add(inputs=list(operands), shape=operands[0].shape, fix=FIX - 1)


def _features(target: Target, conv: Any) -> Iterator[Case]:
    x, wide = _input(), _input(40, 30, 2 * target.channels)
    yield "conv", "a plain 3x3 convolution", "safe", conv(x, 20, (3, 3), activation=Activation.RELU)
    yield "conv_strided", "stride 2", "safe", conv(x, 20, (3, 3), (2, 2))
    yield "conv_dilated", "dilation, by strided loads and saves", "safe", conv(x, 20, (3, 3), dilation=(2, 2))
    yield "conv_transposed", "a transposed convolution", "safe", conv(x, 20, (4, 4), upsample=(2, 2))
    if target.conv_leaky:
        yield "conv_leaky", "leaky ReLU", "safe", conv(x, 20, activation=Activation.LEAKY)
    yield "depthwise", "depthwise on the ALU", "safe", conv(x, 20, (3, 3), groups=20)
    yield "max_pool", "max pool with padding", "safe", plain_pool(x, (3, 3), (2, 2), (1, 1))
    yield "average_pool", "average pool", "safe", plain_pool(x, (3, 3), (1, 1), (1, 1), average=True)
    for kind in Layer.kinds.values():
        yield from ((name, description, "safe", last) for name, description, last in kind.probes(x))
    yield (
        "add",
        "elementwise add with ReLU",
        "safe",
        Add(inputs=[x, replace(x, fix=FIX + 2)], shape=x.shape, fix=FIX, relu=True),
    )
    yield "multiply", "elementwise multiply", "safe", Mul(inputs=[x, _input()], shape=x.shape, fix=2)
    yield (
        "concat",
        "saves side by side, at odd addresses",
        "safe",
        Concat(inputs=[conv(x, 7), conv(x, 5)], shape=(9, 11, 12), fix=FIX),
    )
    if target.augments_channels:
        yield "augmentation", "channel augmentation", "fast", conv(_input(32, 64, 3), 16, (3, 3))
    channels = wide.shape[2]
    chain = _sum(conv(conv(conv(wide, channels, (3, 3)), channels, (3, 3), groups=channels), channels), wide)
    yield "on_chip", "layers chained on chip, with all four engines at once", "fast", chain
    yield (
        "on_chip_strided",
        "two output rows in a bank, for a strided reader",
        "fast",
        conv(conv(wide, channels), channels, (3, 3), (2, 2)),
    )
    yield (
        "packed_phases",
        "dilation phases side by side in one pass",
        "fast",
        conv(_input(12, 12, 64), 64, (3, 3), dilation=(6, 6)),
    )
    yield (
        "many_tokens",
        "loads far ahead of the convolutions",
        "fast",
        conv(_input(8, 64, 4 * target.channels), 60 * target.channels),
    )


def _fast_forms(target: Target, conv: Any) -> Iterator[tuple[str, str, Layer]]:
    """They need no further feature, but order and address the known ones as AMD's programs do not."""
    channels = 2 * target.channels
    gate = Ramps([Line(np.full(channels, slope), np.full(channels, 64.0)) for slope in (0.7, 2.5)], gate_fix=GATE_FIX)
    x = _input(40, 30, channels)
    for _ in range(2):
        x = gate.layer(conv(x, channels, (3, 3)), FIX)
    yield "ramps_on_chip", "ramps on the misc engine, beside the next rows' convolution", x
    yield "thin_maps", "several thin pixels in one line", conv(conv(_input(16, 48, 2), 2, (3, 3)), 2, (3, 3))
    yield "column_phases", "a thin transposed convolution, in whole rows", conv(_input(), 3, (4, 4), upsample=(2, 2))


def _beyond(target: Target, conv: Any) -> Iterator[tuple[str, str, Layer]]:
    x, lines = _input(), target.channels
    yield "load_wide", "safe", plain_pool(_input(4, 120, 64), (1, 1), (1, 36))
    yield "load_long", "safe", conv(_input(3, 3, 200 * lines), 4, (3, 3), pads=((0, 0), (0, 0)))
    if target.augments_channels:
        yield "load_masked_tail", "fast", conv(_input(32, 64, 3), 16, (5, 5))
    yield "save_wide", "safe", conv(_input(2, 3, 8), 2000)
    if target.argmax:
        yield "save_argmax", "safe", ChannelMax(inputs=[x], shape=(9, 11, 1), index=True)
    yield "conv_kernel", "safe", conv(_input(16, 18, 8), 8, (16, 16), pads=((0, 0), (0, 0)))
    yield "conv_stride", "safe", conv(_input(40, 40, 8), 8, (8, 8), (8, 8), pads=((0, 0), (0, 0)))
    yield "conv_deep", "safe", conv(_input(3, 3, 128 * lines), lines, (3, 3))
    yield "conv_pad", "safe", conv(x, 8, (7, 7))
    yield "conv_shift", "safe", replace(conv(x, 8), weight_fix=16)
    yield "conv_relu6", "safe", conv(x, 20, activation=Activation.RELU6)
    yield "conv_part_of_pixel", "safe", conv(_input(channels=4 * lines), 4 * lines, (3, 3), groups=4)
    yield "alu_kernel", "safe", plain_pool(_input(2, 256, 8), (1, 256), (1, 1), average=True)
    yield "alu_stride", "safe", plain_pool(_input(24, 24, 8), (8, 8), (8, 8))
    yield "alu_stacked_output", "fast", conv(plain_pool(_input(32, 32, 4 * lines), (2, 2), (1, 1)), 8, (3, 3), (2, 2))
    yield "alu_relu6", "safe", conv(x, 20, (3, 3), groups=20, activation=Activation.RELU6)
    yield "elew_repeat", "safe", Mul(inputs=[x, _input(1, 1)], shape=x.shape, fix=2)
    yield "elew_many", "safe", _sum(x, _input(), _input())


def cases(target: Target) -> list[Case]:
    conv = partial(random_conv, np.random.default_rng(0))
    described = {p.name: f"{p.op}: {p.beyond}" for p in PRECEDENTS}
    return [
        *_features(target, conv),
        *((name, described[name], schedule, last) for name, schedule, last in _beyond(target, conv)),
        *((name, description, "fast", last) for name, description, last in _fast_forms(target, conv)),
    ]


def graph_of(name: str, last: Layer) -> LayerGraph:
    graph = LayerGraph([x for x in ancestors([last], lambda layer: layer.inputs) if x.is_input], [last]).rebuilt()
    name_layers(graph, name)
    return graph


class _Written(NamedTuple):
    description: str
    graph: LayerGraph  # what it must compute
    xmodel: bytes
    program: Program


def _compiled(target: Target, name: str, description: str, schedule: str, last: Layer) -> _Written:
    graph = graph_of(name, last)
    data, compiled = standalone_xmodel(name, graph, target, schedule, lambda _: None)
    return _Written(description, graph, data, compiled.program)


def _probes(target: Target) -> Iterator[tuple[_Written, int]]:
    """Each with its repeats. Its xmodel is that of a copy, with other code."""
    for probe in timing_probes(target):
        copy = _compiled(
            target, probe.name, probe.tests, "safe", plain_pool(_input(1, 1, target.channels), (1, 1), (1, 1))
        )
        program, graph = probe_program(probe, copy.program), xir.parse(copy.xmodel)
        graph.dpu_subgraphs()[0].attrs = xmodel.subgraph_attributes(program, 0)
        yield copy._replace(xmodel=xir.serialize(graph), program=program), probe.repeats


def _add(written: _Written, folder: Path, manifest: Manifest, golden: dict[str, Any]) -> None:
    program, name = written.program, written.program.name
    inputs = {port.name: port.test_pattern() for port in program.inputs}
    (expected,) = written.graph.reference(*(x[0] for x in inputs.values()))
    verify(program, inputs, {program.outputs[0].name: expected})
    golden |= {f"{name}.inputs.{index}": x for index, x in enumerate(inputs.values())}
    golden[f"{name}.outputs.0"] = expected[None]
    cycles = timing.timeline(program.instructions, program.target).cycles
    spec = replace(SubgraphSpec.of(name, program, written.xmodel, cycles), description=written.description)
    manifest.subgraphs.append(spec)
    (folder / spec.file).write_bytes(written.xmodel)


def _ruler_cycles(program: Program) -> dict[str, int]:
    target = program.target
    return {ruler.name: timing.timeline(program.instructions, target, ruler).cycles for ruler in target.rulers}


def write_selftest(output: Path, target: Target, progress: Progress) -> dict[str, Any]:
    manifest = Manifest(
        "selftest", target, [], "selftest", command=["selftest", "-o", str(output)], version=vitis_offload.__version__
    )
    golden: dict[str, Any] = {}
    probes = {}
    with staged(output) as folder, progress.step("Writing the programs"):
        for case in cases(target):
            _add(_compiled(target, *case), folder, manifest, golden)
        for written, repeats in _probes(target):
            _add(written, folder, manifest, golden)
            probes[written.program.name] = {"repeats": repeats, "ruler_cycles": _ruler_cycles(written.program)}
        (folder / PROBES).write_text(json.dumps(probes))
        np.savez(folder / contents.GOLDEN, **golden)
        board_runtime.add_launcher(folder)  # it has no CPU part, so it needs no TVM
        seal(folder, manifest)
    return {
        "bundle": str(output),
        "fingerprint": hex(target.fingerprint),
        "programs": [spec.name for spec in manifest.subgraphs if spec.name not in probes],
        "probes": list(probes),
    }
