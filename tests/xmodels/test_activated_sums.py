"""`offload compile` on an add that is followed by an activation before it is rounded, as in ENet."""

import numpy as np
import pytest
from random_layers import named
from support import ZCU104

from vitis_offload.dpu import xir, xmodel
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.precedent import beyond_amd
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.dpu.target import Target
from vitis_offload.ops import Add, Input
from vitis_offload.xmodels.compile_file import compile_xmodel
from vitis_offload.xmodels.write_quantized import quantized_xmodel

SHAPE = (7, 9, 20)
FUNCTIONS = {"leaky-relu": lambda y: np.maximum(y, y * 26 / 256), "relu6": lambda y: y.clip(0, 6)}


def compiled(activation, fixes, fix, second_shape=SHAPE, target=ZCU104):
    inputs = [Input(shape=shape, fix=own) for shape, own in zip((SHAPE, second_shape), fixes)]
    graph = xir.parse(quantized_xmodel("q", named(inputs, [Add(inputs=inputs, shape=SHAPE, fix=fix, relu=True)])))
    next(op for op in graph.ops.values() if op.type == "relu").type = activation
    return compile_xmodel(graph, target)


def checked(data, activation, fix):
    (program,) = xmodel.read_programs(xir.parse(data))
    inputs = {port.name: port.test_pattern() for port in program.inputs}
    total = sum(inputs[port.name] * 2.0**-port.fix for port in program.inputs)
    (actual,) = Simulator(program).run(inputs).values()
    assert np.array_equal(actual, np.floor(FUNCTIONS[activation](total) * 2.0**fix + 0.5).clip(-128, 127))
    return program


@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize(("fixes", "fix"), [((4, 4), 3), ((7, 4), 4), ((3, 9), 5), ((10, 11), 10)])
def test_it_is_exact_on_the_dpu(activation, fixes, fix):
    result = compiled(activation, fixes, fix)
    program = checked(result.data, activation, fix)
    assert not result.cpu_ops and (activation == "relu6" or not beyond_amd(program.instructions, ZCU104))


@pytest.mark.parametrize("shape", [SHAPE, (1, 1, 20), (7, 1, 1)])
def test_it_broadcasts_and_can_be_retargeted(shape):
    data = compiled("leaky-relu", (5, 3), 3, shape).data
    checked(compile_xmodel(xir.parse(data), resolve_target("B512")).data, "leaky-relu", 3)


@pytest.mark.parametrize(
    ("fixes", "target", "reason"), [((1, 8), ZCU104, "7 apart"), ((4, 4), Target(0x101000046010407), "lacks leaky")]
)
def test_what_cannot_be_exact_stays_on_the_cpu(fixes, target, reason):
    result = compiled("leaky-relu", fixes, 3, target=target)
    assert not result.subgraphs and reason in result.cpu_ops[0]["reason"]
