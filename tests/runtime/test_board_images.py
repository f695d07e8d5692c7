"""The ways in which real board images differ from the plainest case, each on a played board that has it."""

import json
import re
import sys

import pytest
from boards import ANOTHER, OURS, SHOW_DPU, Board
from played import dpu, images
from played.board import installed
from support import PROJECT, STAND_IN, Net, build_on_noise, command, offload_json
from torch import nn

from vitis_offload.bundle.contents import Bundle
from vitis_offload.cpu import library
from vitis_offload.dpu import isa
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.runtime.board import stalls, vart_faults


@pytest.fixture
def board(tmp_path):
    with Board(tmp_path / "board") as board:
        yield board


@pytest.mark.parametrize("image", images.IMAGES, ids=lambda image: image.name)
def test_the_launcher_on_each_image(image, classifier, photos, tmp_path):
    """With the image's folders, and the nearest NumPy and OpenCV that this Python can have."""
    with Board(tmp_path / "board", image) as board:
        board.learn_names(classifier)

        def launch(*words):
            return json.loads(command([classifier.path / "offload", *words, "--json"], env=board.env).stdout)

        assert board.python("import numpy; print(numpy.__version__)")[0] == image.numpy[0]
        result = launch("bench", "--repeat", 3)
        assert (result["device"], result["program"], result["measured"]["threads"]) == ("dpu", "tuned", 2)
        assert {(name, core) for name in ("vitis_ai_0", "vitis_ai_0.serial") for core in (0, 1)} < set(board.runs)
        assert launch("check")["passed"]
        expected = offload_json("run", classifier.path, photos / "photo0.png", "--device", "simulator")
        assert launch("run", photos / "photo0.png")["results"] == expected["results"]


@pytest.mark.parametrize("image", images.IMAGES, ids=lambda image: image.name)
def test_each_image_has_its_row(image):
    row = f"| {image.name} | `/{image.vart}` | {image.python} | {image.numpy} | {image.opencv} |"
    assert row in (PROJECT / "board/README.md").read_text()


def test_a_vart_that_cannot_be_loaded_is_not_called_missing(board, classifier):
    board.file("usr/lib/python3/site-packages/vart.so", "for another Python")
    said = board.refusal("check", classifier.path, PYTHONPATH=str(PROJECT))
    assert "VART is installed, but" in said and "vart.so" in said


def test_code_that_xir_does_not_keep_is_never_run(board, classifier):
    lines = [
        "import xir; xir.Subgraph.set_attr = lambda *_: None",
        "from vitis_offload.bundle.contents import Bundle; from vitis_offload.runtime.board.runners import Runners",
        f"Runners(Bundle({str(classifier.path)!r}), 2, ['proof/vitis_ai_0.serial'])",
    ]
    assert "does not keep the machine code" in board.python(*lines)


def test_libraries_for_a_board_are_linked_round_the_a53s_erratum(tmp_path):
    """843419: an ADRP at the end of a page, then a store, then a load through the ADRP's register."""
    sequence = ".balign 4096\n.skip 4092\nadrp x0, far\nstr x2, [x3]\nldr x1, [x0, :lo12:far]\nret"
    (tmp_path / "a.s").write_text(f".text\n{sequence}\n.data\n.balign 8\nfar: .quad 0\n")
    command([sys.executable, "-m", "ziglang", "cc", "--target=aarch64-linux-gnu", "-c", "a.s", "-oa.o"], cwd=tmp_path)
    library._link(str(tmp_path / "a.so"), [str(tmp_path / "a.o")], machine="aarch64")
    code = (tmp_path / "a.so").read_bytes()
    store, branch = code.index(bytes.fromhex("620000f9")), 0b101
    assert code[store + 7] >> 2 == branch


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
    board.learn_names(three_subgraphs)
    board.faults, env = "timeout:vitis_ai_1.serial", {}
    if flow == "Vivado":  # which Debian's VART lacks. Its driver leaves the counters in the kernel's log.
        code = (three_subgraphs.path / "proof/vitis_ai_1.serial").read_bytes()
        names = [f"{engine}{edge}" for engine in "LCSP" for edge in ("START", "END")]
        registers = [f"{name:<27} {x:08x}" for name, x in zip(names, dpu.counters(code, board.fingerprint, "", True))]
        lines = ["cu[1] timeout", "Dump DPU Registers:", "[CU-1]", *registers, "[SOFTMAX]"]
        board.file("kernel.log", "".join(f"[   71.5] xlnx-dpu 8f000000.dpu: {line}\n" for line in lines))
        board.file("dev/dpu", "")
        env = {"PYTHONPATH": f"{STAND_IN}:{PROJECT}", "STAND_IN_TIMES_OUT": "vitis_ai_1"}
    said = board.refusal("check", three_subgraphs.path, **env)
    assert ("unbind" in said) == (flow == "Vivado")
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
def test_each_subgraphs_runners_are_spread_over_the_cores(three_subgraphs, tmp_path, cores):
    lines = [
        f"device = v.load({str(three_subgraphs.path)!r}).device; from vitis_offload.runtime.devices import call",
        f"opened = [(device.open(s), s) for s in device.bundle.manifest.subgraphs[:{cores}] * {cores}]",
        "for handler, s in opened: call(handler, s, device.bundle.golden_ports(s)[0])",
    ]
    with Board(tmp_path / "board", cores=cores) as board:
        board.learn_names(three_subgraphs)
        assert not board.python(*lines) and len(set(board.runs[-cores * cores :])) == cores * cores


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
    board.file("activate", f"[[ -n $BASH ]] && export PYTHONPATH={installed() / 'modules'}\n")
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
