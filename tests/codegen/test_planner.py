"""What the planner chooses and what it refuses, without machine code."""

from functools import partial

import numpy as np
import pytest
from random_layers import named
from support import ZCU104

from vitis_offload.codegen import compile_graph, estimate_on_both
from vitis_offload.codegen.homes import KernelBuilder
from vitis_offload.codegen.limits import Unfit
from vitis_offload.codegen.planning.dataflow import Dataflow
from vitis_offload.codegen.planning.planner import Planner
from vitis_offload.codegen.planning.tiling import Rounds, Strips
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import timing
from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.errors import OffloadError
from vitis_offload.ops import Concat, Input, Reshape
from vitis_offload.ops.synthetic import plain_pool, random_conv

conv = partial(random_conv, np.random.default_rng(0))


def graph_of(shape, make):
    x = Input(shape=shape, fix=4)
    return named([x], [make(x)])


def kernels_of(shape, make, target=ZCU104):
    return KernelBuilder(graph_of(shape, make), target).kernels


def plan_of(shape, make, fast=True):
    return Planner(kernels_of(shape, make), ZCU104, fast).plan(lambda _: None)


def flow_of(shape, make, target=ZCU104):
    kernels = kernels_of(shape, make, target)
    return Dataflow(kernels, {len(kernels) - 1}, target, ())


def two_convs(x):
    return conv(conv(x, 16, (3, 3)), 16, (3, 3))


def test_neighbours_run_together_and_only_the_result_is_stored():
    (task,) = plan_of((64, 64, 16), two_convs)
    assert [(len(part.instances[0]), part.stored) for part in task.parts] == [(2, {1})]
    assert len(plan_of((64, 64, 16), two_convs, fast=False)) == 2


def test_weights_that_outgrow_their_banks_are_taken_in_chunks():
    (task,) = plan_of((14, 14, 512), lambda x: conv(x, 512, (3, 3)))
    assert 0 < task.chunk // 16 * 9 * 32 <= ZCU104.bank_depth


def test_a_map_wider_than_a_bank_is_cut_into_strips():
    (task,) = plan_of((8, 600, 64), lambda x: conv(x, 64, (3, 3)))
    assert task.parts[0].tiling.strips >= 2


def test_strips_recompute_shared_columns_and_rounds_no_rows():
    flow = flow_of((32, 40, 16), two_convs)
    load, first, second, _ = flow.steps
    strips, rounds = Strips(flow, 2), Rounds(flow, 1)
    assert [strips.columns(step, 1) for step in (load, first, second)] == [range(18, 40), range(19, 40), range(20, 40)]
    for step in flow.steps:
        assert [row for turn in range(rounds.count) for row in rounds.rows(step, turn)] == list(range(32))
    assert rounds.rings[first.buffer].carries


@pytest.mark.parametrize(
    ("shape", "make", "limit"),
    [
        ((20, 20, 8), lambda x: conv(x, 8, (17, 17)), "kernel or stride is too large"),
        ((8, 4, 16), lambda x: conv(Reshape.of(conv(x, 16), (4, 8, 16)), 16), "another order"),
        ((8, 8, 16), lambda x: conv(Concat.of([conv(x, 5), conv(x, 16)]), 16), "middle of a line"),
        ((2, 2, 16), lambda x: conv(x, 4112), "257 lines in a pixel, and the limit is 256"),
        ((2, 2, 16), lambda x: conv(x, 16400), "1025 lines between pixels, and the limit is 1024"),
        ((9, 9, 512), lambda x: conv(x, 512, (9, 9), groups=512), "2592 lines of depthwise weights"),
        ((24, 24, 16), lambda x: conv(conv(x, 16), 16, (3, 3), (3, 3)), "cannot write 3 rows"),
        ((60, 8, 16), lambda x: plain_pool(x, (40, 1), (1, 1)), "6 trips round the banks, and the limit is 4"),
    ],
)
def test_a_refusal_names_its_limit(shape, make, limit):
    with pytest.raises(Unfit, match=limit):
        flow_of(shape, make)


def test_a_layer_that_fits_in_no_form_is_refused_with_the_limit():
    graph = graph_of((8, 8, 16), lambda x: conv(x, 16, activation=Activation.LEAKY))
    with pytest.raises(OffloadError, match=r"'conv_1' does not fit .*: no engine has its leaky ReLU"):
        compile_graph(graph, Target(ZCU104.fingerprint & ~(1 << 28)))


def test_the_bank_depth_is_one_value(monkeypatch):
    monkeypatch.setattr(Target, "bank_depth", 512)
    graph = graph_of((20, 120, 48), two_convs)
    program = compile_graph(graph, ZCU104).program
    x = program.inputs[0].test_pattern()
    verify(program, {program.inputs[0].name: x}, {program.outputs[0].name: graph.reference(x[0])[0]})
    assert max(instruction.fields.get("bank_addr", 0) for instruction in program.instructions) < 512


def test_one_ruler_feeds_the_planner_and_the_timeline(monkeypatch):
    graph = graph_of((32, 32, 64), lambda x: conv(x, 64))
    code = compile_graph(graph, ZCU104).program.instructions
    before = estimate_on_both(graph, ZCU104)[0], timing.timeline(code, ZCU104).cycles
    monkeypatch.setattr(Target, "ruler", Target.ruler._replace(bytes_per_cycle=2))
    after = estimate_on_both(graph, ZCU104)[0], timing.timeline(code, ZCU104).cycles
    assert all(slow > 3 * quick for slow, quick in zip(after, before))
