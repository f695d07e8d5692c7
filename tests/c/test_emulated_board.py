"""On the emulated board, from Python and from C: whatever is wrong with the DPU, a detector's answers are right."""

import functools
import re
import shlex
from pathlib import Path

import cv2
import pytest
from boards import OURS, SHOW_DPU, Board, emulated
from c_programs import FRAME, check_boxes, check_classes, check_mask, cross_compiled, rows
from detectors import SIZE, built
from support import PROJECT, command, offload, write_photos

import vitis_offload

pytestmark = pytest.mark.slow
PREDICT = """
import cv2, sys, vitis_offload
try:
    found = vitis_offload.load(sys.argv[1]).predict("photo.ppm")
except vitis_offload.OffloadError as error:
    sys.exit(print(error, file=sys.stderr) or 2)
for row in zip(found.classes, found.scores, *found.boxes.T):
    print("box", *row)
"""


@pytest.fixture(scope="module")
def programs(classifier, tmp_path_factory):
    return cross_compiled(classifier, tmp_path_factory.mktemp("cross"))


def test_c_runs_with_the_bundles_own_runtime(programs, classifier, segmenter, tmp_path):
    check_classes(programs, classifier, tmp_path)
    check_mask(programs, segmenter, tmp_path)
    found = rows(programs.example(built("attending"), FRAME, tmp_path).stdout, "box", 6)
    check_boxes(found, vitis_offload.load(built("attending")).predict(FRAME), 1e-4)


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


@pytest.fixture(params=["python", "c"])
def predict(request, tmp_path):
    board = Board(tmp_path)
    board.tool("show_dpu", f"echo '{SHOW_DPU.format(0, OURS)}{SHOW_DPU.format(1, OURS)}'")
    cv2.imwrite(str(tmp_path / "photo.ppm"), FRAME)

    def in_python(bundle, fault, status):
        env = {**board.env, **emulated(), "STAND_IN_FAULT": fault}
        env |= {"PATH": f"{tmp_path}/bin:{env['PATH']}", "PYTHONPATH": f"{bundle}:{env['PYTHONPATH']}"}
        return command(["python3", "-c", PREDICT, bundle], status, env, cwd=tmp_path)

    def in_c(bundle, fault, status):
        env = {"fingerprint": f"{OURS} fingerprint = {OURS}", "STAND_IN_FAULT": fault, "XLNX_DPU_TIMEOUT": "100"}
        return request.getfixturevalue("programs").example(bundle, FRAME, tmp_path, status=status, **env)

    def run(bundle, fault, refused=False):
        """Checks that the boxes are right, or else that there are none. Returns what was said."""
        result = (in_python if request.param == "python" else in_c)(bundle, fault, 2 * refused)
        if refused:
            assert not result.stdout
        else:
            check_boxes(rows(result.stdout, "box", 6), vitis_offload.load(bundle).predict(FRAME), 1e-4)
        return result.stderr

    run.board = board
    return run


@pytest.mark.parametrize("fault", ["overlap", "race"])
def test_wrong_bytes_from_the_tuned_program(predict, detector, fault):
    assert "uses its serial program" in predict(detector, fault)


@pytest.mark.parametrize("fault", ["narrow-tokens", "timeout:tuned"])
def test_a_hang_costs_one_reboot(predict, detector, fault):
    fault += ",stays-hung"
    assert re.search("timed out.*Reboot.*serial program", predict(detector, fault, refused=True), re.S)
    if "timeout" in fault:
        assert "still hung from an earlier run" in predict(detector, fault, refused=True)
    predict.board.reboot()
    assert "it hung the DPU" in predict(detector, fault)


@pytest.mark.parametrize(
    ("fault", "named"),
    [("narrow-accumulator", "a sum of over 24 bits.* in summing"), ("constant-weights", "weights_from_workspace")],
)
def test_a_feature_that_the_dpu_lacks_ends_in_a_build_that_works(predict, detector, build, fault, named):
    said = predict(detector, fault, refused=True)
    assert re.search(named, said)
    assert not predict(build(re.search(r"^  (offload build .*)", said, re.M)[1]), fault)
