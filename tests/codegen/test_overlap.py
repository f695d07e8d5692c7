"""What keeps the engines busy: the order of layers, the room in rings, and short transfers."""

from functools import partial

import numpy as np
from random_layers import named
from support import ZCU104

from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.emitting import emit
from vitis_offload.codegen.layer_order import running_order
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import timing
from vitis_offload.ops import Concat, Input, Remap
from vitis_offload.ops.synthetic import plain_pool, random_conv

conv = partial(random_conv, np.random.default_rng(0))


def verified(x, *outputs):
    graph = named([x], list(outputs))
    compiled = compile_graph(graph, ZCU104)
    (port,), names = compiled.program.inputs, [port.name for port in compiled.program.outputs]
    pattern = port.test_pattern()
    verify(compiled.program, {port.name: pattern}, dict(zip(names, graph.reference(pattern[0]))))
    return compiled


def test_a_narrow_branch_runs_while_its_input_is_on_chip():
    x = Input(shape=(8, 8, 64), fix=4)
    first, narrow, wide = conv(x, 32), conv(x, 32), conv(x, 128)
    deep = conv(first, 32, (3, 3))
    assert running_order(named([x], [deep, narrow])) == [x, first, narrow, deep]
    assert running_order(named([x], [deep, wide])) == [x, first, deep, wide]
    narrow.fix = deep.fix
    verified(x, Concat(inputs=[deep, narrow], shape=(8, 8, 64), fix=deep.fix))


def test_a_ring_that_is_free_in_time_is_not_doubled():
    x = Input(shape=(64, 120, 64), fix=4)  # two of its bands fit a group of banks, and three do not
    last = conv(conv(conv(x, 16, (3, 3), (2, 2)), 48, (3, 3)), 16, (3, 3))
    (task,) = verified(x, last).plan
    assert task.parts[0].tiling.strips == 1


def test_spare_lines_let_the_next_rows_go_between_two_convolutions_that_depend_on_each_other(monkeypatch):
    x = Input(shape=(64, 32, 48), fix=4)
    roomy = verified(x, conv(conv(x, 48, (3, 3)), 48))
    monkeypatch.setattr(emit, "with_slack", lambda flow, tiling: tiling.placements)
    tight = compile_graph(roomy.graph, ZCU104)
    after, before = (timing.cycles_on_both(own.program.instructions, ZCU104) for own in (roomy, tight))
    assert after[0] <= before[0] and after[1] < before[1]


def test_loads_take_turns_with_saves(monkeypatch):
    x = Input(shape=(64, 108, 192), fix=4)
    heads = [conv(x, channels) for channels in (12, 18, 42)]
    cut = verified(x, *heads)
    monkeypatch.setattr(emit, "_MUCH_STORED", np.inf)
    whole = compile_graph(cut.graph, ZCU104)
    after, before = (timing.cycles_on_both(own.program.instructions, ZCU104) for own in (cut, whole))
    assert after[0] < before[0] and after[1] < before[1]


def test_an_upsampled_row_is_stored_once():
    x = Input(shape=(8, 8, 64), fix=4)
    upsampled = Remap.of(x, np.arange(16) // 2, np.arange(16) // 2)
    upsampled.fix = x.fix
    code = verified(x, conv(upsampled, 16, (3, 3))).program.instructions
    saves = [instruction.fields for instruction in code if instruction.op == "SAVE"]
    assert sum(fields["length"] * fields["channel"] for fields in saves) == 8 * 16 * 64 + 16 * 16 * 16


def test_whole_rows_are_pooled_two_at_a_time():
    x = Input(shape=(256, 10, 4), fix=4)
    code = verified(x, plain_pool(conv(x, 32), (1, 10), (1, 1))).program.instructions
    assert sum(instruction.op == "ALU" for instruction in code) == 256 // 2 // ZCU104.alu_rows
