"""The model of the DPU, against AMD's own programs."""

import hashlib

import numpy as np
import pytest
from support import DATA, ZCU104, golden, offload, offload_json, shared

from vitis_offload.dpu import isa, timing, tokens, xir, xmodel
from vitis_offload.dpu.isa import Instruction
from vitis_offload.dpu.program import Program
from vitis_offload.dpu.simulator import Simulator
from vitis_offload.errors import ProgramError
from vitis_offload.fixedpoint import quantize, quantize_weights, shift_round

FILES = sorted(path.name for path in DATA.glob("xmodels/compiled/*.xmodel")) or ["missing"]


def programs(name):
    return xmodel.read_programs(xir.read(shared("xmodels", "compiled", name)))


@pytest.mark.parametrize("name", FILES)
def test_amd_programs_give_the_golden_bytes_and_cycles_with_clean_tokens(name):
    found, wanted = programs(name), golden()[name]["subgraphs"]
    assert {program.name for program in found} == set(wanted)
    for program in found:
        assert isa.encode(program.instructions) == program.code
        outputs = Simulator(program).run({port.name: port.test_pattern() for port in program.inputs})
        hashes = {key: hashlib.sha256(value.tobytes()).hexdigest() for key, value in outputs.items()}
        assert hashes == {key: entry["sha256"] for key, entry in wanted[program.name]["outputs"].items()}
        cycles = timing.timeline(program.instructions, program.target).cycles
        assert cycles == pytest.approx(wanted[program.name]["yardstick_cycles"], rel=0.001)
        assert tokens.check_tokens(program.instructions, program.target) == []


@pytest.mark.parametrize(
    ("name", "cycles"),
    [("pynq_mnist", 29_526), ("gan_b1600", 522_046), ("yolox_nano_b4096", 1_093_960), ("unet2d", 7_746_371)],
)
def test_the_cautious_ruler_gives_its_defining_totals(name, cycles):
    assert sum(timing.cycles_on_both(p.instructions, p.target)[1] for p in programs(f"{name}.xmodel")) == cycles


@pytest.mark.parametrize(
    ("keep_wait", "keep_post", "problem"),
    [(False, False, "race"), (True, False, "deadlock"), (False, True, "left over")],
)
def test_the_checker_notices_a_missing_token(keep_wait, keep_post, problem):
    (program,) = programs("mnist_cnn_a.xmodel")
    code = program.instructions
    post = next(ins for ins in code if ins.engine == isa.CONV and ins.dpdby >> isa.SAVE & 1)
    wait = next(ins for ins in code if ins.engine == isa.SAVE and ins.dpdon >> isa.CONV & 1)
    post.dpdby ^= (not keep_post) << isa.SAVE
    wait.dpdon ^= (not keep_wait) << isa.CONV
    assert problem in " ".join(tokens.check_tokens(code, program.target))


def test_a_random_order_exposes_a_race_that_file_order_hides():
    (program,) = programs("mnist_cnn_a.xmodel")
    inputs = {port.name: port.test_pattern() for port in program.inputs}
    (right,) = Simulator(program).run(inputs).values()
    assert all(np.array_equal(*Simulator(program).run(inputs, shuffle=seed).values(), right) for seed in range(3))
    for instruction in program.instructions:
        instruction.dpdon = instruction.dpdby = 1 << instruction.engine
    assert np.array_equal(*Simulator(program).run(inputs).values(), right)
    assert not np.array_equal(*Simulator(program).run(inputs, shuffle=0).values(), right)


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        (
            [("CONVINIT", {"kernel_h": 3, "kernel_w": 3}), ("CONV", {"channel_group": 228})],
            "2052 lines wraps onto itself",
        ),
        ([("CONVINIT", {"stride_w": 9}), ("CONV", {})], "stride 9 is over 8"),
        ([("CONVINIT", {"shift_bias": 21}), ("CONV", {})], "shift_bias 21"),
        ([("CONVINIT", {}), ("CONV", {})], "overwrites its own input"),
        ([("CONV", {})], "no CONVINIT"),
        ([("ELEW", {})], "one ELEWINIT for each operand"),
        ([("SAVE", {"bank_id": 16})], "only feature-map banks"),
        ([("LOAD", {"ddr_addr": 4096})], "runs past its region"),
        ([("LOAD", {"length": 1000, "channel": 48, "jump_write": 3})], "wrap onto themselves"),
    ],
)
def test_the_simulator_refuses_what_hardware_would_get_wrong(code, problem):
    data = isa.encode([*(Instruction(op, **fields) for op, fields in code), Instruction("END")])
    with pytest.raises(ProgramError, match=problem):
        Simulator(Program("test", ZCU104, data, {0: 64}, {}, [], [])).run({})


def test_memory_starts_as_noise():
    simulator = Simulator(Program("test", ZCU104, b"", {1: 4096}, {}, [], []))
    assert simulator.banks.std() > 60 and simulator.regions[1].std() > 60


def test_a_field_that_overflows_is_refused():
    with pytest.raises(ProgramError, match="length 1025"):
        isa.encode([Instruction("LOAD", length=1025)])


def test_rounding_rules():
    assert shift_round(np.array([-5, 5, 999]), 1).tolist() == [-2, 3, 127]
    assert quantize(np.array([-2.5, 2.5], np.float32), 0).tolist() == [-2, 3]
    assert quantize_weights(np.array([-2.5, 2.5]), 0).tolist() == [-3, 3]


def test_run_and_inspect_take_an_xmodel(tmp_path):
    path = shared("xmodels", "compiled", "tf2_mnist_hsigmoid_v30.xmodel")
    program = programs(path.name)[1]
    np.savez(tmp_path / "in.npz", **{port.name: port.test_pattern() for port in program.inputs})
    offload("run", path, tmp_path / "in.npz", "--subgraph", program.name, "-o", tmp_path / "out.npz")
    ((name, wanted),) = golden()[path.name]["subgraphs"][program.name]["outputs"].items()
    assert hashlib.sha256(np.load(tmp_path / "out.npz")[name].tobytes()).hexdigest() == wanted["sha256"]
    assert "needs the int8 tensor" in offload("run", path, tmp_path / "in.npz", status=2).stderr
    assert offload("inspect", path, "--asm").stdout.count("\nEND 0010 0010") == 2
    report = offload_json("inspect", path)
    assert [s["token_problems"] for s in report["subgraphs"]] == [[], []]
    assert [op["op"] for op in report["cpu_ops"]] == ["Mylayer"]
