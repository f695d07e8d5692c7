"""No CONV depends on one that may still be under way."""

from dataclasses import replace

import pytest
from random_layers import random_graph
from support import ZCU104

from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.emitting import ordering
from vitis_offload.codegen.emitting.serial import serial_form
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import isa
from vitis_offload.dpu.isa import Instruction
from vitis_offload.dpu.tokens import unordered_convs
from vitis_offload.errors import VerificationError
from vitis_offload.ops.feature_cases import cases, graph_of
from vitis_offload.selftest.timing_probes import link


def conv(source, destination):
    return Instruction("CONV", bank_addr_in=source, bank_addr_out=destination, length=4)


def unordered(*body):
    return len(unordered_convs([Instruction("CONVINIT"), *body, Instruction("END")], ZCU104))


def test_only_a_token_that_has_come_back_or_enough_other_work_orders_two_convs():
    assert unordered(conv(0, 10), conv(0, 14)) == 0
    assert unordered(conv(0, 10), conv(13, 20)) == unordered(conv(0, 10), conv(20, 3)) == 1
    assert unordered(conv(8, 2046), conv(1, 20)) == 1  # round the bank's end
    assert unordered(conv(0, 10), conv(0, 30), conv(10, 20)) == 1
    assert unordered(conv(0, 10), conv(0, 30), conv(0, 40), conv(10, 20)) == 0
    first, save, second = conv(0, 10), Instruction("SAVE"), conv(10, 20)
    link(save, second)
    assert unordered(first, save, second) == 1
    link(first, save)
    assert unordered(first, save, second) == 0


@pytest.mark.parametrize("seed", range(12))
def test_neither_form_of_a_program_has_one(seed):
    tuned = compile_graph(random_graph(seed), ZCU104).program.instructions
    assert unordered_convs(tuned, ZCU104) == unordered_convs(serial_form(tuned, ZCU104)[0], ZCU104) == []


def test_the_verifier_refuses_a_chain_of_convolutions_without_its_spacers(monkeypatch):
    graph = graph_of("chain", next(last for name, _, _, last in cases(ZCU104) if name == "on_chip_strided"))
    ordered = compile_graph(graph, ZCU104).program
    inputs = {port.name: port.test_pattern() for port in ordered.inputs}
    expected = dict(zip((port.name for port in ordered.outputs), graph.reference(*(x[0] for x in inputs.values()))))
    verify(ordered, inputs, expected)
    monkeypatch.setattr(ordering, "CONVS_IN_FLIGHT", 0)
    hasty = replace(ordered, code=isa.encode(compile_graph(graph, ZCU104).program.instructions))
    with pytest.raises(VerificationError, match="no token orders them"):
        verify(hasty, inputs, expected)
