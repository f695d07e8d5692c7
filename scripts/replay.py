#!/usr/bin/env python
"""Compile a fixed set at two commits, and say which programs differ and by how many cycles. Exits with 1 if any does.

Each version of the package is compiled once; its programs are kept under build/replay.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from vitis_offload.dpu import isa, timing
from vitis_offload.dpu.target import Target

PROJECT = Path(__file__).resolve().parents[1]
SET = "scripts/replay_set.py"
RECORD = PROJECT / "tests" / "codegen" / "recorded_cycles.json"


def git(*words: str, **environment: str) -> str:
    return subprocess.check_output(["git", *words], cwd=PROJECT, env={**os.environ, **environment}, text=True).strip()


def package_tree(commit: str | None) -> str:
    """Git's name for the package's content at a commit, or in the working tree."""
    if commit:
        return git("rev-parse", f"{commit}:vitis_offload")
    with tempfile.TemporaryDirectory() as folder:
        git("add", "vitis_offload", GIT_INDEX_FILE=f"{folder}/index")
        return git("write-tree", "--prefix=vitis_offload/", GIT_INDEX_FILE=f"{folder}/index")


def compiled(commit: str | None, wanted: str, cache: Path) -> dict[str, list[dict]]:
    tree = package_tree(commit)
    script = git("show", f"{commit}:{SET}") if commit else (PROJECT / SET).read_text().strip()
    folder = cache.resolve() / f"{tree[:16]}-{hashlib.sha256(script.encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "replay_set.py").write_text(script)
    git("archive", "--prefix=vitis_offload/", f"--output={folder}/package.tar", tree)
    subprocess.run(["tar", "-xf", "package.tar"], cwd=folder, check=True)
    print(commit or "working tree", file=sys.stderr)
    # One thread, because the quantizer's sums depend on how they are shared out.
    environment = {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1", "OFFLOAD_CACHE": str(folder / "cache")}
    environment["OFFLOAD_TEST_DATA"] = os.environ.get("OFFLOAD_TEST_DATA", str(PROJECT.parent / "shared"))
    worker = [sys.executable, folder / "replay_set.py", folder, wanted]
    subprocess.run(worker, env={**os.environ, **environment}, stdout=subprocess.DEVNULL, check=True)
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json") if re.search(wanted, path.stem)}


def cycles(programs: list[dict]) -> int:
    """Each on the ruler that it is slower on."""
    decoded = ((isa.decode(bytes.fromhex(p["code"])), Target(p["fingerprint"])) for p in programs)
    return sum(max(timing.cycles_on_both(*program)) for program in decoded)


def differences(old: dict[str, list[dict]], new: dict[str, list[dict]]) -> list[str]:
    lines = []
    for name in sorted(name for name in old if old[name] != new[name]):
        before, after = cycles(old[name]), cycles(new[name])
        lines.append(f"{name}: {before:,} -> {after:,} cycles ({after - before:+,}, {after / max(before, 1) - 1:+.1%})")
    return lines


def renew_record(cache: Path) -> None:
    """To record another item, add its name to the file first."""
    names = json.loads(RECORD.read_text())
    found = compiled(None, f"^({'|'.join(map(re.escape, names))})$", cache)
    RECORD.write_text(json.dumps({name: cycles(found[name]) for name in names}, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", nargs="?", default="HEAD", help="a commit (default: HEAD)")
    parser.add_argument("new", nargs="?", help="a commit (default: the working tree)")
    parser.add_argument("--only", default="", metavar="REGEX", help="just the items whose names match")
    parser.add_argument("--cache", type=Path, default=PROJECT / "build" / "replay")
    parser.add_argument("--record", action="store_true", help="renew the cycles that the tests hold the planner to")
    arguments = parser.parse_args()
    if arguments.record:
        return renew_record(arguments.cache)
    old, new = (compiled(commit, arguments.only, arguments.cache) for commit in (arguments.old, arguments.new))
    old = {name: programs for name, programs in old.items() if name in new}
    if not old:
        parser.error(f"no item matches {arguments.only!r}")
    changed = differences(old, new)
    print(*changed, f"{len(old) - len(changed)} of {len(old)} items are byte-identical.", sep="\n")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
