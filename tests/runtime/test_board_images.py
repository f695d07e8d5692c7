"""The ways in which real board images differ from the plainest case, each on a stand-in board that has it."""

import os
import re
import subprocess
import sys

import pytest
from boards import ANOTHER, OURS, SHOW_DPU, Board
from support import STAND_IN, Net, build_on_noise, command, offload_json
from torch import nn

from vitis_offload.bundle.contents import Bundle
from vitis_offload.dpu import isa
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.runtime.board import stalls, vart_faults


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path / "board")


def test_show_dpu_tells_the_fingerprint_where_xdputil_is_broken(board, segmenter):
    board.tool("xdputil", "echo 'ModuleNotFoundError: No module named tools_extra_ops' >&2; exit 1")
    board.tool("show_dpu", f"echo '{SHOW_DPU.format(0, ANOTHER)}'")
    assert f"this board's DPU is {ANOTHER}" in board.refusal("check", segmenter.path)


def test_the_saved_output_of_show_dpu_is_a_target(tmp_path):
    (tmp_path / "dpu.txt").write_text("root@kv260:~# show_dpu\n" + "".join(SHOW_DPU.format(n, ANOTHER) for n in (0, 1)))
    target = resolve_target(tmp_path / "dpu.txt")
    assert (hex(target.fingerprint), target.cores) == (ANOTHER, 2)


def test_the_clock_is_the_boards(board, segmenter):
    board.tool("xdputil", f"""echo '{{"kernels":[{{"DPU Frequency (MHz)":150, "fingerprint":"{OURS}"}}]}}'""")
    script = [f"model = v.load({str(segmenter.path)!r})", "print(model.bundle.manifest.target.milliseconds(150_000))"]
    assert board.python(*script) == "1.0\n"
    assert resolve_target("ultra96").clock_mhz == 200


def test_another_process_that_holds_the_dpu_is_named(board, segmenter):
    notebook = [sys.executable, "-c", "import vart; vart.hold_the_dpu(); print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(notebook, env={**os.environ, **board.env}, **pipes) as holder:
        holder.stdout.readline()
        said = board.refusal("check", segmenter.path), board.python(f"v.load({str(segmenter.path)!r})")
        holder.communicate(b"\n")
    assert all(f"Another process holds the DPU: process {holder.pid}" in text for text in said)


def test_a_second_model_does_not_wait_for_our_own_lock(board, segmenter, classifier):
    """The first model proves itself in a child, which the second cannot."""
    lines = [
        "from vitis_offload.runtime.board import dpu_facts; import os",
        f"for path in {[str(segmenter.path), str(classifier.path)]}:",
        " model = v.load(path); model(*model.bundle.golden('inputs', 1))",
        " print(dpu_facts.holder() == os.getpid())",
    ]
    assert board.python(*lines).split() == ["True", "True"]


@pytest.mark.parametrize("flow", ["Vitis", "Vivado"])
def test_a_time_out_says_where_each_engine_stopped(board, three_subgraphs, flow):
    if flow == "Vivado":
        board.file("dev/dpu", "")
        board.file("sys/module/xlnx_dpu/parameters/timeout", "0")
        board.tool("dmesg", f"cat {board.root}/kernel.log")
    said = board.refusal("check", three_subgraphs.path, STAND_IN_FAULT="timeout:vitis_ai_1")
    bundle = Bundle(three_subgraphs)
    first = [x.op for x in isa.decode(bundle.file("proof/vitis_ai_1.serial").read_bytes())].index("CONV")
    layers = {layer["name"] for layer in three_subgraphs.report["subgraphs"][1]["layers"]}
    assert (
        re.search(
            rf"In vitis_ai_1, its serial program:.*conv: stopped inside instruction {first} \(CONV, layer (\w+)",
            said,
            re.S,
        )[1]
        in layers
    )
    assert re.search(r"LSTART \d+ LEND \d+ SSTART", said)
    assert ("XLNX_DPU_TIMEOUT" in said, "xlnx_dpu/parameters/timeout" in said) == (flow == "Vitis", flow == "Vivado")


def test_counters_that_are_all_zero_blame_the_board(segmenter):
    log = (
        "F0802 11:03:58.494525  1450 dpu_control_xrt_edge.cpp:191] dpu timeout! core_idx = 0\n"
        + "".join(f" {name} 0 " for name in stalls.NAMES)
        + " CYCLE_L 2002181266  CYCLE_H 0 \n*** Check failure stack trace: ***\n"
    )
    bundle = Bundle(segmenter)
    assert "No engine started" in str(vart_faults.explain(log, bundle, bundle.manifest.subgraphs[0]))


def test_a_user_who_may_not_open_the_dpu_is_told_of_sudo(segmenter):
    log = "F dpu_controller_dnndk.cpp:73] Check failed: fd >= 0 (-1 vs. 0) cannot open /dev/dpu"
    assert "--sudo" in str(vart_faults.explain(log, Bundle(segmenter)))


@pytest.mark.parametrize("cores", [2, 3])
def test_each_subgraphs_runners_are_spread_over_the_cores(board, three_subgraphs, cores):
    board.tool("show_dpu", f"echo '{''.join(SHOW_DPU.format(core, OURS) for core in range(cores))}'")
    lines = [
        f"import vart; device = v.load({str(three_subgraphs.path)!r}).device",
        f"threads = [[device.open(s) for s in device.bundle.manifest.subgraphs[:{cores}]] for _ in range({cores})]",
        "print(len({(runner().program.name, runner().core) for runner in vart.runners if runner()}))",
    ]
    assert int(board.python(*lines, STAND_IN_CORES=str(cores))) == cores * cores


@pytest.mark.parametrize("cached", [0, 100_000])
def test_too_little_contiguous_memory(board, segmenter, cached):
    """Cached files may be moved out of the pool, so with those it takes a try to know."""
    board.tool("show_dpu", f"echo '{SHOW_DPU.format(0, OURS)}'")
    board.memory(total=128_000, free=1, cached=cached)
    said = board.python(f"model = v.load({str(segmenter.path)!r})", "model(*model.bundle.golden('inputs', 1))")
    assert "too little contiguous memory" in said and "CmaFree is 0.0 MB of 131.1" in said
    assert ("VART said" in said) == bool(cached)


def test_runners_on_one_core_share_a_workspace(three_subgraphs):
    subgraph = Bundle(three_subgraphs).manifest.subgraphs[0]
    constants, workspace, inputs, outputs = (subgraph.regions[region] for region in range(4))
    needs = [vart_faults.needed_memory([subgraph], earlier, 2) - inputs - outputs for earlier in range(3)]
    assert needs == [subgraph.code[1] + constants + workspace, workspace, 0]


def test_modules_that_petalinux_packages_apart_are_not_needed(board, segmenter):
    apart = ["resource", "getpass", "termios", "tty", "curses", "sqlite3", "statistics", "xml", "syslog", "plistlib"]
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({apart})); "
        f"runpy.run_path({str(segmenter.path / 'offload')!r})"
    )
    assert "Check passed" in command([sys.executable, "-B", "-c", script, "check"], env=board.env).stdout


@pytest.mark.parametrize("sudo", [False, True])
def test_host_sources_the_profile_in_bash_and_may_use_sudo(board, segmenter, tmp_path, sudo):
    """Only the profile puts VART on the path, and it does so in words that `sh` lacks."""
    board.file("etc/profile.d/pynq_venv.sh", "echo Welcome; source $OFFLOAD_SYSTEM_ROOT/activate\n")
    board.file("activate", f"[[ -n $BASH ]] && export PYTHONPATH={STAND_IN}\n")
    board.tool("ssh", f'PYTHONPATH= HOME={tmp_path} exec sh -c "$2"')
    board.tool("sudo", f'read -r password; touch {tmp_path}/as-root; shift 3; exec "$@"')
    result = offload_json("check", segmenter.path, "--host", "board", *["--sudo"] * sudo, env=board.env)
    assert result["device"] == "dpu" and (tmp_path / "as-root").exists() == sudo
    assert not list(tmp_path.glob("offload-*"))


def test_no_port_is_mistaken_for_one_whose_name_contains_its_own(board, tmp_path):
    """As output_1 and output_10 would be."""
    model = Net(
        lambda *layers_and_x: [conv(layers_and_x[-1]) for conv in layers_and_x[:-1]],
        *(nn.Conv2d(4, 4, 1) for _ in range(11)),
    )
    built = build_on_noise(model, [(1, 4, 8, 8)], tmp_path / "out", effort="fast")
    assert [len(subgraph["outputs"]) for subgraph in built.report["subgraphs"]] == [11]
    assert offload_json("check", built.path, env=board.env)["passed"]
