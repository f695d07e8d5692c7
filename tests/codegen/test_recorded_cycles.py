"""The planner may not lose speed unnoticed. `scripts/replay.py --record` renews the record."""

import json
from pathlib import Path

import pytest
from support import PROJECT, import_file, shared

from vitis_offload.dpu import timing

RECORD = json.loads(Path(__file__).with_name("recorded_cycles.json").read_text())


@pytest.mark.parametrize("name", RECORD)
def test_cycles_have_not_grown_by_over_one_percent(name):
    shared("cases.py")
    programs = import_file(PROJECT / "scripts" / "replay_set.py")["items"]()[name]()
    cycles = sum(max(timing.cycles_on_both(program.instructions, program.target)) for program in programs)
    assert 0 < cycles <= 1.01 * RECORD[name], "If this is meant, run scripts/replay.py --record."
