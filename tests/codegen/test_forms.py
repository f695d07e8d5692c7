"""Each form that the fast schedule uses: that it is chosen, what it gains, and that the bytes stay right."""

from dataclasses import replace

import numpy as np
import pytest
from random_layers import named, random_graph
from support import ZCU104, shared
from test_codegen import compiled, conv, cycles, expected, source

from vitis_offload.codegen import compile_graph, estimate_on_both
from vitis_offload.codegen.homes import KernelBuilder
from vitis_offload.codegen.reshaping.pooling import stepwise_pools
from vitis_offload.codegen.verify import verify
from vitis_offload.dpu import timing, xir, xmodel
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import size_name
from vitis_offload.ops import Add, Concat, DepthToSpace, Mul
from vitis_offload.ops.moving.remap import Remap
from vitis_offload.ops.synthetic import plain_pool
from vitis_offload.xmodels.compile_file import compile_xmodel


def work(program, *ops):
    costs = timing.costs(program.instructions, program.target)
    return sum(cost for (cost, _), instruction in zip(costs, program.instructions) if instruction.op in ops)


def saves_whole_rows(program):
    saves = [instruction.fields for instruction in program.instructions if instruction.op == "SAVE"]
    return bool(saves) and all(f["jump_write"] == f["channel"] or f["length"] == 1 for f in saves)


@pytest.mark.parametrize("seed", range(48))
def test_random_thin_graphs_on_every_size(seed):
    assert compiled(random_graph(seed, thin=True), resolve_target(size_name(seed % 8))).outputs


def test_a_pyramid_of_max_pools_is_cascaded_and_separated():
    x = source(13, 13, 64)
    graph = named([x], [plain_pool(x, (size, size), (1, 1), (size // 2, size // 2)) for size in (5, 9, 13)])
    kernels = stepwise_pools(KernelBuilder(graph, ZCU104).kernels, ZCU104)
    assert [kernel.size for kernel in kernels] == [(1, 5), (5, 1)] * 3
    assert work(compiled(graph), "ALU") < 0.15 * work(compiled(graph, schedule="safe"), "ALU")


@pytest.mark.parametrize(("size", "stride", "average"), [(3, 2, False), (9, 1, True)])
def test_small_pools_and_averages_stay_whole(size, stride, average):
    x = source(20, 20, 64)
    kernels = KernelBuilder(named([x], [plain_pool(x, (size,) * 2, (stride,) * 2, average=average)]), ZCU104).kernels
    assert stepwise_pools(kernels, ZCU104) == kernels


def test_a_pixel_shuffle_of_single_channels_stays_on_chip_and_saves_whole_rows():
    x = source(32, 32, 16)
    program = compiled(named([x], [DepthToSpace(inputs=[conv(x, 9, (3, 3))], shape=(96, 96, 1), fix=4)]))
    assert saves_whole_rows(program)
    assert cycles(program) < 4000


@pytest.mark.parametrize(("size", "pads"), [(4, (2, 2)), (3, (1, 2)), (3, (1, 1)), (2, (1, 1))])
def test_a_thin_transposed_convolution_saves_whole_rows(size, pads):
    x = source(24, 24, 32)
    graph = named([x], [conv(x, 3, (size, size), pads=[(pad, pad) for pad in pads], upsample=(2, 2))])
    fast = compiled(graph)
    assert saves_whole_rows(fast)
    assert cycles(fast) < 0.5 * cycles(compiled(graph, schedule="safe"))


def nearest(x, factor):
    return replace(Remap.of(x, *(np.arange(size * factor) // factor for size in x.shape[:2])), fix=x.fix)


UPSAMPLERS = {
    "kernel 3": lambda x: conv(x, 16, (3, 3), pads=((1, 1), (2, 2)), upsample=(2, 2)),
    "kernel 9, stride 3": lambda x: conv(x, 1, (9, 9), pads=((5, 5), (5, 5)), upsample=(3, 3)),
    "depthwise": lambda x: conv(x, 12, (4, 4), pads=((2, 2), (2, 2)), groups=12, upsample=(2, 2)),
    "nearest": lambda x: nearest(conv(x, 3), 4),
    "pixel shuffle": lambda x: DepthToSpace(inputs=[conv(x, 48, (3, 3))], shape=(100, 124, 3), fix=4),
}


@pytest.mark.parametrize("size", ["B512", "B1152", "B4096"])
@pytest.mark.parametrize("name", UPSAMPLERS)
def test_upsampling_beats_the_plain_schedule_on_both_rulers(name, size):
    x, target = source(25, 31, 12), resolve_target(size)
    graph = named([x], [UPSAMPLERS[name](x)])
    fast, safe = (compiled(graph, target, schedule).instructions for schedule in ("fast", "safe"))
    assert np.less(timing.cycles_on_both(fast, target), timing.cycles_on_both(safe, target)).all()


def test_thin_layers_fill_their_lanes():
    x = source(64, 64, 2)
    graph = named([x], [conv(conv(x, 4, (3, 3)), 4, (3, 3))])
    assert work(compiled(graph), "CONV") <= 0.25 * work(compiled(graph, schedule="safe"), "CONV")


def test_the_thin_parts_of_a_concat_move_as_whole_rows():
    x = source(64, 64, 16)
    joined = Concat.of([conv(x, 16), conv(x, 16)])
    joined.fix = 4
    # The stride cannot be written on chip, so the concat goes through DDR.
    assert saves_whole_rows(compiled(named([x], [conv(joined, 16, (3, 3), (3, 3))])))


def test_the_rows_of_tall_phases_are_gathered_into_full_passes():
    x = source(28, 28, 128)
    graph = named([x], [conv(x, 128, (3, 3), dilation=(2, 2))])
    assert work(compiled(graph), "CONV") == graph.multiplications / 2048


@pytest.mark.parametrize(("channels", "filters"), [(24, 136), (512, 72)])
def test_short_filters_load_several_at_once(channels, filters):
    x = source(4, 4, channels)
    code = compiled(named([x], [conv(x, filters)])).instructions
    banks = range(ZCU104.weight_bank, ZCU104.alu_weight_bank)
    assert 16 <= sum(i.op == "LOAD" and i.fields["bank_id"] in banks for i in code) <= filters // 2


def test_filters_of_sixteen_lines_are_stored_once():
    x = source(4, 4, 256)
    graph = named([x], [conv(x, 1024)])
    weights = graph.outputs[0].weights
    program = compile_graph(graph, ZCU104, store={"weights": weights}).program
    verify(program, *expected(graph, program))
    assert len(program.constants[0]) < 1.01 * weights.size


@pytest.mark.parametrize(("width", "channels", "layers"), [(40, 64, 3), (40, 32, 6), (64, 32, 4)])
def test_ramps_mostly_hide_behind_the_convolutions_on_both_rulers(width, channels, layers):
    x = y = source(64, width, channels)
    for _ in range(layers):
        y = conv(y, channels, (3, 3))
        ramps = [conv(y, channels, groups=channels, activation=Activation.RELU) for _ in range(2)]
        y = Mul(inputs=[y, Add(inputs=ramps, shape=y.shape, fix=3)], shape=y.shape, fix=1)
    graph = named([x], [y])
    program = compiled(graph)
    assert work(program, "ALU", "ELEW") > 0.25 * work(program, "CONV")
    for actual, planned in zip(timing.cycles_on_both(program.instructions, ZCU104), estimate_on_both(graph, ZCU104)):
        assert actual < work(program, "CONV") + 0.4 * work(program, "ALU", "ELEW")
        assert planned == pytest.approx(actual, rel=0.2)


def test_a_program_that_we_do_not_beat_is_kept_unless_the_safe_schedule_is_asked_for():
    path = shared("xmodels", "compiled", "tf2_mnist_hsigmoid_v30.xmodel")
    old = xmodel.read_programs(xir.read(path))
    result = compile_xmodel(xir.read(path), old[0].target)
    new = xmodel.read_programs(xir.parse(result.data))
    before, after = ([timing.cycles_on_both(p.instructions, p.target) for p in programs] for programs in (old, new))
    assert np.less(after[0], before[0]).all()
    assert new[1] == old[1]
    assert [(entry["yardstick_cycles"], entry["cautious_cycles"]) for entry in result.subgraphs] == after
    assert result.warnings == [f"{old[1].name} keeps its original program, which ours does not beat."]
    safe = compile_xmodel(xir.read(path), old[0].target, schedule="safe")
    assert xmodel.read_programs(xir.parse(safe.data))[1] != old[1]


def test_the_conv_and_misc_engines_read_a_group_of_banks_each():
    x = y = source(64, 40, 64)
    for _ in range(3):
        y = conv(y, 64, (3, 3))
        y = Mul(inputs=[y, conv(y, 64, groups=64, activation=Activation.RELU)], shape=y.shape, fix=1)
    code, ruler = compiled(named([x], [y])).instructions, ZCU104.cautious_ruler
    shared, free = (timing.timeline(code, ZCU104, ruler._replace(read_ports=ports)).cycles for ports in (True, False))
    assert free <= shared < 1.02 * free
    for instruction in code:
        if "bank_id_in" in instruction.fields:
            instruction.fields["bank_id_in"] %= ZCU104.rows
    assert timing.timeline(code, ZCU104, ruler).cycles > 1.1 * free
