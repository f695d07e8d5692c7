"""The self-test: written here, run on the played board, and read back from its one file."""

import json
import sys

import pytest
from boards import Board
from interface import printed
from played import images
from support import command, offload

from vitis_offload.bundle.contents import Bundle
from vitis_offload.dpu import timing
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.ruler import CAUTIOUS, YARDSTICK
from vitis_offload.ops.feature_cases import SUM_BITS, sum_case
from vitis_offload.runtime.board import stalls
from vitis_offload.selftest import by_hand, reading

TARGET = resolve_target("ultra96")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return printed("selftest", "--target", "ultra96", "-o", tmp_path_factory.mktemp("selftest") / "test")


@pytest.fixture
def board(written, tmp_path):
    with Board(tmp_path / "board") as board:
        board.fingerprint = TARGET.fingerprint
        board.learn_names(written["bundle"])
        yield board


def launch(written, board, status=0, skip=()):
    words = [sys.executable, f"{written['bundle']}/offload", "selftest", *(f"--skip={name}" for name in skip)]
    return command(words, status, board.env, cwd=board.root.parent, start_new_session=True)


def run(written, board, status=0, skip=(), faults=""):
    """Returns what it printed, and the file that it left."""
    board.faults = faults
    return launch(written, board, status, skip).stdout, board.root.parent / "selftest-result.json"


@pytest.mark.parametrize("numpy", ["1", "2"])
def test_all_of_it_passes_on_the_real_vart(written, tmp_path, numpy):
    with Board(tmp_path / "board", {"1": images.PYNQ_2_5, "2": images.KRIA_PYNQ}[numpy]) as board:
        board.fingerprint = TARGET.fingerprint
        record = json.loads(run(written, board)[1].read_text())
    assert [entry["result"] for entry in record["programs"]] == ["pass"] * len(written["programs"])
    assert record["passed"] and record["board"]["cores"] == 2 and record["board"]["vart"].endswith("vart.so")


@pytest.mark.parametrize("ruler", ["yardstick", "cautious"])
def test_the_probes_tell_the_rulers_apart(written, board, ruler):
    board.ruler, board.job_seconds = ruler, 0.004  # a count of more cycles than the call had time for is distrusted
    text, file = run(written, board, skip=written["programs"][1:])
    read = printed("selftest", file)
    assert f"within 15% of the {ruler} ruler" in text and "the stand-in's" in text
    assert (read["timing"]["fits"], read["timing"]["method"]) == (ruler, "the DPU's cycle counter")
    assert [reading["nearer"] for reading in read["timing"]["readings"]] == [ruler] * (len(written["probes"]) - 1)
    assert (read["fingerprint"], read["counters_count"]) == (hex(TARGET.fingerprint), stalls.EVERY)

    for probe in read["probes"]:  # as on a board whose VART prints no counters, and takes 0.25 ms for a call
        probe.update(counters=None, seconds=0.25e-3 + TARGET.milliseconds(probe["ruler_cycles"][ruler]) / 1000)
    found = reading.timing(read)
    assert (found["fits"], found["method"]) == (ruler, "the time of a call, at 200 MHz")
    read["probes"][1]["seconds"] *= 3
    assert "Neither ruler fits" in reading.verdict(read, reading.timing(read))


def test_each_constant_in_which_the_rulers_differ_moves_a_probe(written):
    bundle = Bundle(written["bundle"])
    probes = [bundle.program(spec).instructions for spec in bundle.manifest.subgraphs if spec.name in written["probes"]]
    before = [timing.timeline(code, TARGET, YARDSTICK).cycles for code in probes]
    for name in YARDSTICK._fields[1:]:
        if (value := getattr(CAUTIOUS, name)) != getattr(YARDSTICK, name):
            after = (timing.timeline(code, TARGET, YARDSTICK._replace(**{name: value})).cycles for code in probes[1:])
            assert any(abs(new / old - 1) > 0.25 for new, old in zip(after, before[1:])), name


def test_it_survives_a_hang_and_keeps_its_counters(written, board):
    text, file = run(written, board, 1, written["probes"], faults="timeout:conv_deep")
    (failed,) = (entry for entry in json.loads(file.read_text())["programs"] if entry["result"] != "pass")
    assert (failed["name"], failed["result"]) == ("conv_deep", "hang")
    assert failed["counters"]["CSTART"] == failed["counters"]["CEND"] + 1
    for said in (text, offload("selftest", file, status=1).stdout):
        assert "conv: stopped inside instruction" in said and "CSTART" in said


@pytest.mark.parametrize("fault", ["stays-hung,timeout:add", "freeze:add"])
def test_it_goes_on_after_a_reboot(written, board, tmp_path, fault):
    tried, board.faults = ["conv", "add", "multiply"], fault
    others = [name for name in (*written["programs"], *written["probes"]) if name not in tried]
    if "freeze" in fault:
        launch(written, board, -9, others)
    else:
        assert "stopped answering after add. Reboot" in launch(written, board, 1, others).stdout
        assert "still hung from an earlier run" in launch(written, board, 2, others).stderr
    board.reboot()
    board.runs.clear()
    assert "Board report" in launch(written, board, 1, others).stdout
    results = {x["name"]: x["result"] for x in json.loads((tmp_path / "selftest-result.json").read_text())["programs"]}
    assert [results[name] for name in tried] == ["pass", "hang", "pass"]
    assert {name for name, _ in board.runs} == {"conv", "multiply"} and not list((board.root / "state").iterdir())


def test_a_hostile_dpu_fails_only_the_programs_that_look_for_its_faults(written, board):
    _, file = run(written, board, 1, written["probes"], faults="overlap,narrow-accumulator,narrow-tokens")
    results = {entry["name"]: entry["result"] for entry in json.loads(file.read_text())["programs"]}
    failed = {name for name, result in results.items() if result != "pass" and not name.startswith("tuned_")}
    assert failed == {*by_hand.neighbours(TARGET), *map(sum_case, SUM_BITS), "many_tokens"}
    assert list(results)[-1] == "many_tokens" and results["many_tokens"] == "hang"


def test_it_stops_when_the_dpu_does(written, board):
    assert "stopped answering after conv" in run(written, board, 1, faults="timeout")[0]


@pytest.mark.slow
def test_a_hang_that_vart_never_reports(written, board):
    others = [*written["programs"][2:], *written["probes"]]
    _, file = run(written, board, 1, others, faults="hang:conv_strided")
    assert [entry["result"] for entry in json.loads(file.read_text())["programs"][:2]] == ["pass", "hang"]


def test_host_brings_the_file_back(written, board, tmp_path):
    board.tool("ssh", f'echo Welcome; HOME={tmp_path} exec sh -c "$2"')
    skipped = [f"--skip={name}" for name in (*written["programs"][1:], *written["probes"])]
    offload("selftest", written["bundle"], "--host", "board", *skipped, env=board.env, cwd=tmp_path)
    assert printed("selftest", tmp_path / "selftest-result.json")["programs"][0]["result"] == "pass"


def test_its_result_replaces_no_file_but_an_earlier_result(written, board, tmp_path):
    (tmp_path / "selftest-result.json").write_text("{}")
    for _ in range(2):
        text, file = run(written, board, skip=[*written["programs"][1:], *written["probes"]])
        assert "Wrote selftest-result2.json" in text and file.read_text() == "{}"
    for name, why in ((f"{written['bundle']}/manifest.json", "also an input"), (tmp_path / "a.onnx", "another kind")):
        assert why in offload("selftest", written["bundle"], "--result", name, status=2).stderr


@pytest.mark.parametrize("text", ["", "[]", '{"passed": true}'])
def test_another_file_is_refused(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    assert "a.json is damaged" in offload("selftest", tmp_path / "a.json", status=2).stderr


def test_a_long_name_stands_apart_from_its_description():
    entry = {"result": "pass", "name": "misc_write_after_write", "tests": "an ELEW", "detail": ""}
    assert reading.line(entry).split() == ["PASS", "misc_write_after_write", "an", "ELEW"]
