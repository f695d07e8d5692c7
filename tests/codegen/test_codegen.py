"""Machine code against the integer reference.

`compiled` also checks the tokens, and runs the engines in a random order.
"""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from random_layers import named, random_graph
from support import ZCU104

from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import precedent, timing
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.target import Target, size_name
from vitis_offload.errors import OffloadError, VerificationError
from vitis_offload.graph.views import WORKSPACE
from vitis_offload.ops import Add, Input, feature_cases
from vitis_offload.ops.synthetic import plain_pool, random_conv

conv = partial(random_conv, np.random.default_rng(0))


def source(*shape):
    return Input(shape=shape, fix=4)


def expected(graph, program):
    inputs = {port.name: port.test_pattern() for port in program.inputs}
    return inputs, {port.name: y for port, y in zip(program.outputs, graph.reference(*(x[0] for x in inputs.values())))}


def compiled(graph, target=ZCU104, schedule="fast"):
    program = compile_graph(graph, target, schedule=schedule).program
    verify(program, *expected(graph, program))
    return program


def cycles(program):
    return timing.timeline(program.instructions, program.target).cycles


@pytest.mark.parametrize("seed", range(160))
def test_random_graphs_on_every_size(seed):
    graph = random_graph(seed, scale=4 if seed >= 152 else 1)
    assert compiled(graph, resolve_target(size_name(seed % 8)), "fast" if seed % 5 else "safe").outputs


@pytest.mark.parametrize(
    "fingerprint", [0x101000052010407, 0x101000057010407, 0x101000056010107, 0x101000056010807, 0x101000A56010203]
)
def test_feature_bits_are_obeyed(fingerprint):
    """No augmentation; three bank groups; other ALU widths; write parallelism.

    The simulator refuses what a DPU lacks.
    """
    x = source(33, 30, 3)
    y = conv(plain_pool(conv(x, 20, (3, 3)), (3, 3), (2, 2), (1, 1)), 20, (3, 3), (4, 4), groups=20)
    assert compiled(named([x], [y]), Target(fingerprint)).outputs[0].shape == (1, 5, 4, 20)


@pytest.mark.parametrize(
    ("shape", "filters", "size", "stride", "dilation"),
    [
        ((3, 1500, 20), 20, (3, 3), (1, 1), (1, 1)),  # wider than a bank
        ((9, 5, 1816), 9, (3, 3), (2, 2), (1, 1)),  # a filter that fills its bank, so row by row
        ((30, 20, 8), 8, (16, 16), (1, 1), (1, 1)),  # more than four trips round the banks
        ((2, 80, 1024), 8, (1, 3), (1, 1), (1, 70)),  # a DDR step past its field
        ((2, 2, 8), 4500, (1, 1), (1, 1), (1, 1)),
    ],
)
def test_extremes_on_the_smallest_dpu(shape, filters, size, stride, dilation):
    x = source(*shape)
    assert (
        compiled(named([x], [conv(x, filters, size, stride, dilation)]), resolve_target("B512")).outputs[0].shape[3]
        == filters
    )


def inverted_residual():
    x = source(56, 56, 32)
    y = conv(conv(conv(x, 96), 96, (3, 3), groups=96), 32)
    return named([x], [Add(inputs=[x, y], shape=x.shape, fix=3)])


def test_the_fast_schedule_keeps_maps_on_chip_and_gives_the_same_bytes_in_any_order():
    graph = inverted_residual()
    fast, safe = compiled(graph), compiled(graph, schedule="safe")
    saved = [
        Counter(i.fields["reg_id"] for i in program.instructions if i.op == "SAVE")[WORKSPACE]
        for program in (fast, safe)
    ]
    assert saved[0] == 0 < saved[1]
    assert cycles(fast) < 0.4 * cycles(safe)
    inputs, wanted = expected(graph, fast)
    for seed in range(1, 4):
        assert all(
            np.array_equal(y[0], wanted[name]) for name, y in Simulator(fast, seed).run(inputs, shuffle=seed).items()
        )


@pytest.mark.parametrize(("size", "dilation"), [((1, 1), (1, 1)), ((3, 3), (12, 12))])
def test_rows_are_not_left_idle(size, dilation):
    x = source(28, 28, 128)
    graph = named([x], [conv(x, 128, size, dilation=dilation)])
    code = compiled(graph).instructions
    work = [cost for (cost, _), instruction in zip(timing.costs(code, ZCU104), code) if instruction.op == "CONV"]
    assert sum(work) <= 1.01 * graph.multiplications / 2048


def test_workspace_is_reused():
    x = y = source(32, 32, 16)
    for _ in range(10):
        y = conv(y, 16, (3, 3))
    assert compiled(named([x], [y]), schedule="safe").region_sizes[WORKSPACE] < 3 * 32 * 32 * 16


def test_a_wrong_byte_fails_the_check():
    graph = inverted_residual()
    program = compile_graph(graph, ZCU104).program
    inputs, wanted = expected(graph, program)
    wanted = {name: value.copy() for name, value in wanted.items()}
    next(iter(wanted.values()))[3, 3, 3] ^= 1
    with pytest.raises(VerificationError, match="1 of 100352 bytes"):
        verify(program, inputs, wanted)


def test_too_much_ddr_is_refused():
    x = source(4096, 4096, 3)
    with pytest.raises(OffloadError, match="1024 MiB"):
        compile_graph(named([x], [conv(x, 64)]), ZCU104)


def test_the_selftest_tries_everything_that_is_beyond_amd():
    cases = {name: (schedule, last) for name, _, schedule, last in feature_cases.cases(ZCU104)}
    for wanted in precedent.PRECEDENTS:
        schedule, last = cases[wanted.name]
        program = compiled(feature_cases.graph_of(wanted.name, last), schedule=schedule)
        assert wanted in precedent.beyond_amd(program.instructions, ZCU104), wanted.name
