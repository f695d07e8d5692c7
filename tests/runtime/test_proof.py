"""The proof in Python alone. tests/c/test_both_languages.py has what Python and C share."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from boards import Board
from support import Net, build_on_noise, command, offload, offload_json
from torch import nn

from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.proof_plan import read_plan

RUN = "model(*model.bundle.golden('inputs', 1))"


@pytest.fixture
def board(tmp_path):
    with Board(tmp_path / "board") as board:
        yield board


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # even if the tests run in the background


def load(bundle):
    return f"model = v.load({os.fspath(bundle)!r}); print(model.device.program, model.device.cores)"


def test_a_later_load_starts_no_process_and_runs_nothing(board, classifier):
    assert board.python(load(classifier)) == "tuned 2\n"
    board.runs.clear()
    starts = ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system", "os.exec")
    watch = f"import sys; sys.addaudithook(lambda event, what: event in {starts} and print(event, what))"
    start_tvm = "from vitis_offload.runtime import vm; vm.start_runtime()"  # a host's CUDA packages start ldconfig
    assert board.python(start_tvm, watch, load(classifier)) == "tuned 2\n" and not board.runs


@pytest.mark.slow
def test_the_serial_program_is_announced_once_and_timed_by_name(board, classifier):
    bench = ["bench", classifier.path, "--repeat", 5]
    board.faults = "race"
    said = board.offload("check", classifier.path)
    board.faults = ""
    assert "gave wrong bytes" in said.stderr and "ms a run" in said.stderr and "the serial program" in said.stdout
    again = offload(*bench, "--json", env=board.env)
    result, plan = json.loads(again.stdout), read_plan(Bundle(classifier))
    assert result["program"] == "serial" and "warning" not in again.stderr
    assert [result["estimate"][f"{ruler}_cycles"] for ruler in ("yardstick", "cautious")] == plan["cycles"]
    assert offload_json("check", classifier.path, "--retry", env=board.env)["program"] == "tuned"


def test_ctrl_c_and_then_a_reboot_is_not_taken_for_a_board_that_went_down(board, classifier):
    board.faults, words = "hang", [sys.executable, "-m", "vitis_offload", "check", classifier.path]
    env = {**os.environ, **board.env, "XLNX_DPU_TIMEOUT": "600000"}
    with subprocess.Popen(words, env=env, start_new_session=True, preexec_fn=heed_ctrl_c) as process:
        while not board.runs and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
    board.reboot()
    board.faults = ""
    assert process.returncode == 130 and board.python(load(classifier)) == "tuned 2\n"


def test_a_time_out_in_a_running_application_can_be_handled(board, classifier):
    board.python(load(classifier))
    board.faults = "timeout"
    lines = [
        f"{load(classifier)}; import concurrent.futures as f",
        f"tries = [f.ThreadPoolExecutor().submit(lambda: {RUN}) for _ in range(3)]",
        "print(all(isinstance(one.exception(), v.OffloadError) for one in tries))",
        RUN,
    ]
    assert "True\nThe DPU" in board.python(*lines)


@pytest.mark.slow
def test_one_models_hang_is_not_held_against_another(board, classifier, segmenter):
    both = f"{load(segmenter)}; other = model; {load(classifier)}; import contextlib"
    board.python(both)
    board.faults = "timeout"
    assert "still hung" in board.python(both, f"with contextlib.suppress(v.OffloadError): {RUN}", "model = other", RUN)
    board.faults = ""
    assert board.python(load(segmenter)) == "tuned 2\n"


@pytest.mark.slow
def test_the_applications_own_abort_takes_its_course(board, classifier):
    script = f"import vitis_offload as v, os; {load(classifier)}; {RUN}; os.abort()"
    said = command([sys.executable, "-X", "faulthandler", "-c", script], -6, board.env, cwd=board.root).stderr
    assert "Fatal Python error: Aborted" in said


@pytest.mark.slow
def test_two_processes_that_start_together_prove_it_once(board, classifier):
    words = [sys.executable, "-c", f"import vitis_offload as v; {load(classifier)}"]
    env, board.job_seconds = {**os.environ, **board.env}, 0.005
    board.learn_names(classifier)
    both = [subprocess.Popen(words, env=env, stdout=subprocess.PIPE) for _ in range(2)]
    assert [process.communicate()[0] for process in both] == [b"tuned 2\n"] * 2
    assert 0 < [name for name, _ in board.runs].count("conv") < 8


@pytest.mark.slow
def test_the_serial_schedule_has_no_other_program(board, tmp_path):
    model = Net(lambda conv, x: conv(x).relu(), nn.Conv2d(4, 40, 3))
    built = build_on_noise(model, [(1, 4, 40, 40)], tmp_path / "out", effort="fast", schedule="serial")
    assert not list(built.path.glob("proof/*.serial"))
    board.faults = "killed:tuned"
    assert board.python(load(built)) == "serial 2\n"
