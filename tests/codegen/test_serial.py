"""The serial form gives the same bytes, with the plainest tokens, even if an engine overlaps its instructions."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from played.faults import FaultyDpu
from random_layers import random_graph
from support import ZCU104

from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.emitting.serial import serial_form
from vitis_offload.dpu import isa, timing
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.tokens import check_serial, check_tokens
from vitis_offload.ops.feature_cases import cases, graph_of


def check_both_agree(tuned):
    instructions, places = serial_form(tuned.instructions, tuned.target)
    assert not check_tokens(instructions, tuned.target, 1)
    assert not check_serial(tuned.instructions, instructions, places)
    times = timing.timeline(instructions, tuned.target)
    working = [index for index, instruction in enumerate(instructions) if not instruction.op.endswith("INIT")]
    assert all(times.ends[first] <= times.starts[then] for first, then in itertools.pairwise(working))
    inputs = {port.name: port.test_pattern() for port in tuned.inputs}
    serial = replace(tuned, code=isa.encode(instructions))
    np.testing.assert_equal(FaultyDpu(serial, {"overlap"}).run(inputs), Simulator(tuned).run(inputs))


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs(seed):
    check_both_agree(compile_graph(random_graph(seed), ZCU104).program)


@pytest.mark.parametrize("size", ["B512", "B4096"])
def test_a_chain_on_chip_that_needs_its_engines_in_order(size):
    target = resolve_target(size)
    (last,) = (last for name, _, _, last in cases(target) if name == "ramps_on_chip")
    tuned = compile_graph(graph_of("ramps", last), target).program
    inputs = {port.name: port.test_pattern() for port in tuned.inputs}
    assert str(FaultyDpu(tuned, {"overlap"}).run(inputs)) != str(Simulator(tuned).run(inputs))
    check_both_agree(tuned)


def test_a_wrong_serial_form_is_found():
    tuned = compile_graph(random_graph(0), ZCU104).program.instructions
    assert "no single token" in str(check_serial(tuned, tuned, list(range(len(tuned)))))
    serial, places = serial_form(tuned, ZCU104)
    assert "too early" in str(check_serial(tuned, serial[::-1], places[::-1]))
    assert "lacks some" in str(check_serial(tuned, serial[1:], places[1:]))
