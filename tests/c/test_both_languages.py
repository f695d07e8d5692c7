"""One list of scenarios for Python and C, on the played board. Whatever is wrong with it, no answer is wrong.

The two languages take turns, and each scenario starts once with each. So both do every step, and each reads the
verdicts that the other wrote.
"""

import fcntl
import functools
import itertools
import os
import re
import shlex
import signal
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from boards import ANOTHER, Board
from c_programs import FRAME, check_boxes, rows, sanitized
from detectors import SIZE
from played import images
from support import PROJECT, command, offload, write_photos

import vitis_offload

pytestmark = pytest.mark.slow
EXAMPLE = """
import sys, vitis_offload
try:
    found = vitis_offload.load(sys.argv[1]).predict("photo.ppm")
except vitis_offload.OffloadError as error:
    sys.exit(print(error, file=sys.stderr) or 2)
kind, corners = ("box", found.boxes.T) if hasattr(found, "boxes") else ("class", [])
for row in zip(found.classes, found.scores, *corners):
    print(kind, *row)
"""
SCRIPT = "ZCU104.*zynqmp_dpu_optimize.sh"
NO_OVERLAY = "No DPU is loaded.*DpuOverlay"


class Application:
    """Each way of ending takes a pattern for all that it says on stderr, and the run's environment."""

    def __init__(self, languages, programs, bundle, work):
        self._languages, self._programs, self._work = itertools.cycle(languages), programs, work
        self.bundle, self.board = bundle, None
        cv2.imwrite(str(work / "photo.ppm"), FRAME)

    def _run(self, status, says, env):
        self.board.learn_names(self.bundle)
        self.board.runs.clear()
        if next(self._languages) == "c":
            result = self._programs.example(self.bundle, FRAME, self._work, status=status, board=self.board, **env)
        else:
            words, env = [sys.executable, "-c", EXAMPLE, os.fspath(self.bundle)], {**self.board.env, **env}
            result = command(words, status, env, cwd=self._work, start_new_session=True)
        assert re.search(says, result.stderr, re.S), result.stderr
        return result

    def answers(self, program, says=r"\A\Z", **env):
        said, expected = self._run(0, says, env).stdout, vitis_offload.load(self.bundle).predict(FRAME)
        if hasattr(expected, "boxes"):
            check_boxes(rows(said, "box", 6), expected, 1e-4)
        else:
            wanted = np.column_stack([expected.classes, expected.scores])[:5]
            np.testing.assert_allclose(rows(said, "class", 2)[:5], wanted, atol=1e-4)
        assert re.fullmatch(r"vitis_ai_\d+" + {"tuned": "", "serial": r"\.serial"}[program], self.board.runs[-1][0])

    def refuses(self, says, **env):
        result = self._run(2, says, env)
        assert not result.stdout
        return result.stderr

    def goes_down(self):
        boots = self.board.boots
        self._run(-signal.SIGKILL, "", {})
        assert self.board.boots == boots + 1
        with (self.board.root / "tmp/DPU_0").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)  # until the proof's process is gone too


@pytest.fixture
def image():
    return None


@pytest.fixture
def board(tmp_path, image):
    with Board(tmp_path / "board", image) as board:
        yield board


@pytest.fixture(params=[("python", "c"), ("c", "python")], ids=["python first", "c first"])
def app(request, board, classifier, tmp_path, tmp_path_factory):
    app = Application(request.param, sanitized(classifier, tmp_path_factory), classifier, tmp_path)
    app.board = board
    return app


def on(*chosen):
    return pytest.mark.parametrize("image", chosen, ids=lambda image: image.name)


@on(images.PETALINUX, images.KRIA_PYNQ)
def test_a_bundle_proves_itself_once_for_each_design(app, board):
    app.answers("tuned")
    assert board.runs[0][0] == "conv"
    assert all(board.runs.count((f"vitis_ai_0{kind}", core)) >= 32 for kind in ("", ".serial") for core in (0, 1))
    starts = board.starts
    app.answers("tuned")
    assert (len(board.runs), board.starts) == (1, starts + 1)
    board.file(board.env["XLNX_VART_FIRMWARE"].lstrip("/"), "another design")  # the runners look for it under the root
    app.answers("tuned")
    assert len(board.runs) > 128


@on(images.PYNQ_2_5, images.KRIA_PYNQ)
def test_wrong_bytes_from_the_tuned_program_are_announced_once(app, board):
    board.faults = "race"
    app.answers("serial", "uses its serial program.*gave wrong bytes.*ms a run")
    board.faults = ""
    app.answers("serial")
    app.answers("tuned", OFFLOAD_RETRY="1")


def test_a_hang_in_the_proof_costs_one_reboot(app, board):
    board.faults = "timeout:tuned,stays-hung"
    app.refuses(r"timed out.*LSTART \d+.*Reboot.*serial program")
    app.refuses("still hung from an earlier run")
    board.reboot()
    app.answers("serial", "it hung the DPU")


@pytest.mark.parametrize("fault", ["timeout", "hang"])
def test_a_hang_after_the_proof(app, board, fault):
    app.answers("tuned")
    board.faults = f"{fault}:tuned"
    app.refuses("timed out.*Reboot.*serial program")
    app.answers("serial", "it hung the DPU")


def test_a_serial_program_that_hangs_is_not_tried_again(app, board):
    board.faults = "timeout:vitis_ai_0.serial"
    for _ in range(2):
        app.refuses("gives no answers.*The serial program hung.*--schedule safe")
    assert not board.runs


@on(images.PYNQ_3_5)
def test_another_programs_hang_is_not_held_against_the_bundle(app, board):
    for _ in range(2):  # before its proof, and after
        board.is_hung = True
        assert "are you root" not in app.refuses("still hung from an earlier run.*After the reboot, load.*zocl")
        board.reboot()
        board.load_overlay()
        app.answers("tuned")


@on(images.PYNQ_2_5)
def test_vart_is_not_started_while_no_overlay_is_loaded(app, board):
    for _ in range(2):  # before the proof, and after
        board.reboot()
        starts = board.starts
        app.refuses(NO_OVERLAY)
        assert board.starts == starts
        board.load_overlay()
        app.answers("tuned")


@on(images.KRIA_PYNQ)
def test_a_dpu_that_pynq_did_not_load(app, board):
    board.reboot()
    board.file("proc/device-tree/fpga-full/firmware-name", "k26-starter-kits.bit.bin\0")
    app.refuses(NO_OVERLAY)
    board.has_dpu = True
    app.answers("tuned", OFFLOAD_DPU_IS_LOADED="1")
    board.file("proc/device-tree/fpga-full/firmware-name", "dpu.bit.bin\0")  # by xmutil, which names the xclbin alike
    app.answers("tuned")


def test_a_tuned_program_that_takes_the_board_down(app, board):
    board.faults = "freeze:tuned"
    app.goes_down()
    app.answers("serial", f"never finished, so it may have hung the board. Power is less likely.*{SCRIPT}")
    app.answers("serial")


def test_a_regulator_that_trips_under_the_tuned_program(app, board):
    board.faults = "trips:tuned"
    app.goes_down()
    for _ in range(2):
        app.answers("serial", f"points to its power.*{SCRIPT}.*--retry")
    board.faults = ""
    app.answers("tuned", OFFLOAD_RETRY="1")


@pytest.mark.parametrize(("fault", "cause"), [("trips", "points to its power"), ("freeze", "Power is less likely")])
def test_a_board_that_goes_down_under_the_serial_program_does_so_once(app, board, fault, cause):
    board.faults = fault
    app.goes_down()
    for _ in range(2):
        app.refuses(f"gives no answers.*{cause}.*{SCRIPT}.*--retry")
        assert not board.runs
    board.faults = ""
    app.answers("tuned", OFFLOAD_RETRY="1")


@pytest.mark.parametrize("program", ["vitis_ai_0.serial", "tuned"])
def test_a_process_that_dies_is_not_taken_for_a_power_cut(app, board, program):
    board.faults = f"killed:{program}"
    app.refuses("VART failed")
    board.faults = ""
    if program == "tuned":
        app.answers("serial", r"may have hung the board\. The answers")
    else:
        app.answers("tuned")


def test_a_status_from_vart_is_no_hang(app, board):
    board.faults = "status"
    assert "Reboot" not in app.refuses("VART returned status 1 for conv")
    board.faults = ""
    app.answers("tuned")
    board.faults = "status:tuned"
    assert "Reboot" not in app.refuses("VART returned status 1 for vitis_ai_0")
    board.faults = ""
    app.answers("tuned")
    board.faults = "status:tuned"
    app.answers("serial", "VART returned status 1", OFFLOAD_RETRY="1")


def test_a_dpu_that_is_unsteady_whatever_it_runs_is_refused_until_it_is_mended(app, board):
    board.faults = "unsteady"
    app.refuses("Lower the DPU's clock")
    board.faults = ""
    app.refuses("gives no answers")
    app.answers("tuned", OFFLOAD_RETRY="1")


def test_another_dpu(app, board):
    board.fingerprint = int(ANOTHER, 16)
    app.refuses(f"Wrong fingerprint.*--target {ANOTHER}")
    board.tool("show_dpu", "")  # so that VART's abort must tell
    app.refuses(f"Wrong fingerprint.*--target {ANOTHER}")
    assert not board.runs


def test_no_xclbin(app):
    app.refuses("VART failed, and said.*lost.xclbin.*Is the DPU loaded", XLNX_VART_FIRMWARE="lost.xclbin")


def test_too_little_contiguous_memory(app, board):
    for cached in (0, 100_000):  # cached files may be moved out of the pool, so with those it takes a try to know
        board.memory(total=128_000, free=1, cached=cached)
        app.refuses("too little contiguous memory.*CmaFree")
    board.memory(total=128_000, free=1000, cached=0)
    app.answers("tuned")


def test_another_process_that_holds_the_dpu_is_named(app, board):
    with (board.root / "tmp/DPU_0").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        app.refuses(f"Another process holds the DPU: process {os.getpid()}")


def test_without_a_lasting_folder_the_tuned_program_is_not_risked(app, board, copy):
    board.file("var", "a file, where a folder would be")
    board.faults = "freeze:tuned"
    app.answers("serial", "outlasts a reboot", OFFLOAD_STATE=str(board.root / "var"))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        app.answers("serial", "outlasts a reboot", OFFLOAD_STATE=memory)
    app.bundle, board.faults = copy(app.bundle), ""
    app.answers("tuned", OFFLOAD_STATE="", HOME=str(board.root / "var"))
    assert list(app.bundle.glob(".state/*.verdict"))


def test_a_damaged_verdict_is_as_none(app, board):
    app.answers("tuned")
    (verdict,) = (board.root / "state").iterdir()
    for text in ("serial 2 -1\n", "open 2 0 tuned\n", "refused 2\n0"):
        verdict.write_text(text)
        app.answers("tuned")
        assert len(board.runs) > 128


def test_an_older_bundle_gets_the_golden_check_alone(app, board):
    app.bundle, board.faults = PROJECT / "tests/fixtures/release-3b71d88/detector", "unsteady"
    app.refuses("A new build has a serial program")
    assert {name for name, _ in board.runs} == {"vitis_ai_0"}
    board.faults = ""
    app.answers("tuned", OFFLOAD_RETRY="1")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Runs a command as it was printed, once, and gives the bundle."""

    @functools.cache
    def run(line):
        folder, (name, *words) = tmp_path_factory.mktemp("build"), shlex.split(line)
        write_photos(folder / "photos", 4, (90, 120))
        assert name == "offload"
        offload(*words, cwd=folder, env={"PYTHONPATH": f"{PROJECT}:{PROJECT / 'tests'}"})
        return folder / "out"

    return run


@pytest.fixture(scope="module")
def detector(build):
    model = shlex.quote(f"{Path(__file__).with_name('demanding.py')}:Demanding")
    shape = "x".join(map(str, (1, 3, *SIZE)))
    return build(
        f"offload build {model} --input-shape {shape} --head yolov8 --calib photos --effort fast --attention dpu -o out"
    )


def test_engines_that_overlap_their_instructions(app, board, detector):
    app.bundle, board.faults = detector, "overlap"
    app.answers("serial", "gave wrong bytes")


def test_token_counters_that_wrap(app, board, detector):
    app.bundle, board.faults = detector, "narrow-tokens,stays-hung"
    app.refuses("timed out.*Reboot.*serial program")
    board.reboot()
    board.faults = ""
    app.answers("serial", "it hung the DPU")


@pytest.mark.parametrize(
    ("fault", "named"),
    [("narrow-accumulator", "a sum of over 24 bits.* in summing"), ("constant-weights", "weights_from_workspace")],
)
def test_a_feature_that_the_dpu_lacks_ends_in_a_build_that_works(app, board, detector, build, fault, named):
    app.bundle, board.faults = detector, fault
    app.bundle = build(re.search(r"^  (offload build .*)", app.refuses(named), re.M)[1])
    app.answers("tuned")
