"""A bundle proves itself once on each board, and what it finds is remembered."""

import json
import os
import subprocess
import sys
import tempfile

import pytest
from boards import OURS, SHOW_DPU, Board
from support import PROJECT, Net, build_on_noise, command, offload, offload_json
from torch import nn

from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.proof_plan import read_plan

OLDER = PROJECT / "tests/fixtures/release-3b71d88/classifier"
RUN = "model(*model.bundle.golden('inputs', 1))"


@pytest.fixture
def board(tmp_path):
    board = Board(tmp_path / "board")
    board.tool("show_dpu", f"echo '{SHOW_DPU.format(0, OURS)}{SHOW_DPU.format(1, OURS)}'")
    board.env["STAND_IN_LOG"] = str(tmp_path / "runs")
    return board


def load(bundle):
    return f"model = v.load({os.fspath(bundle)!r}); print(model.device.program, model.device.cores)"


def runs(board):
    """Those since the last look, as (program, core)."""
    with open(board.env["STAND_IN_LOG"], "a+") as log:
        log.seek(0)
        found = [tuple(line.split()) for line in log]
        log.truncate(0)
    return found


def test_a_later_load_starts_no_process_and_runs_nothing(board, classifier):
    assert board.python(load(classifier)) == "tuned 2\n"
    first = runs(board)
    assert first[0][0] == "conv" and min(first.count(("vitis_ai_0", core)) for core in "01") >= 64
    starts = ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system", "os.exec")
    watch = f"import sys; sys.addaudithook(lambda event, what: event in {starts} and print(event, what))"
    start_tvm = "from vitis_offload.runtime import vm; vm.start_runtime()"  # a host's CUDA packages start ldconfig
    assert board.python(start_tvm, watch, load(classifier)) == "tuned 2\n" and not runs(board)
    board.file("usr/lib/dpu.xclbin", "another design")
    assert board.python(load(classifier)) == "tuned 2\n" and runs(board)


@pytest.mark.slow
def test_the_serial_program_is_announced_once_and_timed_by_name(board, classifier):
    bench = ["bench", classifier.path, "--repeat", 5]
    said = offload("check", classifier.path, env={**board.env, "STAND_IN_FAULT": "race"})
    assert "gave wrong bytes" in said.stderr and "ms a run" in said.stderr and "the serial program" in said.stdout
    again = offload(*bench, "--json", env=board.env)
    result, plan = json.loads(again.stdout), read_plan(Bundle(classifier))
    assert result["program"] == "serial" and "warning" not in again.stderr
    assert [result["estimate"][f"{ruler}_cycles"] for ruler in ("yardstick", "cautious")] == plan["cycles"]
    assert offload_json("check", classifier.path, "--retry", env=board.env)["program"] == "tuned"


def test_the_marker_tells_of_a_try_that_took_the_board_down(board, classifier):
    assert "VART failed" in board.python(load(classifier), STAND_IN_FAULT="freeze:tuned")
    said = board.python(load(classifier), STAND_IN_FAULT="freeze:tuned")
    assert "never finished" in said and said.endswith("serial 2\n")


@pytest.mark.parametrize(
    ("sign", "way"), [("dev/dpu", "unbind"), ("etc/profile.d/pynq_venv.sh", "zocl"), ("usr/bin/xmutil", "unloadapp")]
)
def test_a_dpu_that_is_still_hung_is_recognised_and_not_held_against_the_bundle(board, classifier, sign, way):
    for name, text in ((sign, ""), ("run/dpu-hung", ""), ("sys/module/xlnx_dpu/parameters/timeout", "0")):
        board.file(name, text)
    said = board.python(load(classifier))
    assert "still hung from an earlier run" in said and "Reboot" in said and way in said and "are you root" not in said
    assert not list((board.root / "state").iterdir())


def test_a_time_out_in_a_running_application_can_be_handled(board, classifier):
    lines = [
        load(classifier),
        "import os, concurrent.futures as f; os.environ['STAND_IN_FAULT'] = 'stays-hung,timeout'",
        f"tries = [f.ThreadPoolExecutor().submit(lambda: {RUN}) for _ in range(3)]",
        "print(all(isinstance(one.exception(), v.OffloadError) for one in tries))",
        RUN,
    ]
    assert "True\nThe DPU" in board.python(*lines)
    assert "still hung" in board.python(load(classifier))
    board.reboot()
    assert board.python(load(classifier)).endswith("serial 2\n")


@pytest.mark.slow
def test_one_models_hang_is_not_held_against_another(board, classifier, segmenter):
    lines = [
        f"{load(segmenter)}; other = model; {load(classifier)}",
        "import contextlib, os; os.environ['STAND_IN_FAULT'] = 'timeout'",
        f"with contextlib.suppress(v.OffloadError): {RUN}",
        f"model = other; {RUN}",
    ]
    assert "still hung" in board.python(*lines)
    assert board.python(load(segmenter)) == "tuned 2\n"


@pytest.mark.slow
def test_a_later_load_meets_another_programs_hang_as_an_error(board, classifier):
    board.tool("dmesg", f"cat {board.root}/kernel.log")
    board.python(load(classifier))
    board.file("run/dpu-hung", "")
    assert "still hung" in board.python(load(classifier), RUN)
    board.reboot()
    assert board.python(load(classifier)) == "tuned 2\n"


@pytest.mark.slow
def test_the_applications_own_abort_takes_its_course(board, classifier):
    script = f"import vitis_offload as v, os; {load(classifier)}; {RUN}; os.abort()"
    said = command([sys.executable, "-X", "faulthandler", "-c", script], -6, board.env, cwd=board.root).stderr
    assert "Fatal Python error: Aborted" in said


@pytest.mark.slow
def test_two_processes_that_start_together_prove_it_once(board, classifier):
    words = [sys.executable, "-c", f"import vitis_offload as v; {load(classifier)}"]
    env = {**os.environ, **board.env, "STAND_IN_SLEEP_MS": "5"}
    both = [subprocess.Popen(words, env=env, stdout=subprocess.PIPE) for _ in range(2)]
    assert [process.communicate()[0] for process in both] == [b"tuned 2\n"] * 2
    assert len([run for run in runs(board) if run[0] == "conv"]) < 8


@pytest.mark.slow
def test_without_a_lasting_folder_the_tuned_program_is_not_risked(board, classifier, copy):
    board.file("var", "a file, where a folder would be")
    nowhere = {"STAND_IN_FAULT": "freeze:tuned", "OFFLOAD_STATE": str(board.root / "var")}
    assert board.python(load(classifier), **nowhere).endswith("serial 2\n")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        assert "outlasts a reboot" in board.python(load(classifier), **{**nowhere, "OFFLOAD_STATE": memory})
    folder = copy(classifier)
    assert board.python(load(folder), OFFLOAD_STATE="", HOME=str(board.root / "var")) == "tuned 2\n"
    assert list(folder.glob(".state/*.verdict"))


@pytest.mark.slow
def test_a_dpu_that_is_unsteady_whatever_it_runs_is_refused_until_it_is_mended(board, classifier):
    assert "Lower the DPU's clock" in board.python(load(classifier), STAND_IN_FAULT="unsteady")
    assert "gives no answers" in board.python(load(classifier))
    assert board.python(load(classifier), OFFLOAD_RETRY="1") == "tuned 2\n"


def test_an_older_bundle_gets_the_golden_check_alone(board):
    assert "A new build has a serial program" in board.python(load(OLDER), STAND_IN_FAULT="race")
    assert {name for name, _ in runs(board)} == {"vitis_ai_0"}
    assert board.python(load(OLDER), OFFLOAD_RETRY="1").endswith("tuned 2\n")


@pytest.mark.slow
def test_the_serial_schedule_has_no_other_program(board, tmp_path):
    model = Net(lambda conv, x: conv(x).relu(), nn.Conv2d(4, 40, 3))
    built = build_on_noise(model, [(1, 4, 40, 40)], tmp_path / "out", effort="fast", schedule="serial")
    assert not list(built.path.glob("proof/*.serial"))
    assert board.python(load(built), STAND_IN_FAULT="freeze:tuned") == "serial 2\n"
