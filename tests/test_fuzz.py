import json
import sys

from support import PROJECT, command


def test_a_slice_of_the_fuzzing():
    lines = command([sys.executable, PROJECT / "scripts" / "fuzz.py", "--count", 150]).stdout.splitlines()
    outcomes = [json.loads(line.partition(": ")[2]) for line in lines]
    assert len(outcomes) == 5 and all(
        counts["read"] and counts["refused"] and not counts["failed"] for counts in outcomes
    )
