"""Programs written against a release keep working, and so do its bundles.

Each tests/fixtures/release-* was recorded by that release, with tests/interface.py. Never record one again.
"""

import json
import platform
from pathlib import Path

import interface
import numpy as np
import pytest
from support import need

from vitis_offload.runtime import machine

RELEASES = sorted((Path(__file__).parent / "fixtures").glob("release-*"))
pytestmark = [
    pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name),
    pytest.mark.filterwarnings("ignore:This bundle is for timing only"),
]


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def stored_bundle(release, model):
    need(platform.machine() == "x86_64" and machine.has_avx2(), "an x86 CPU with AVX2, as the stored bundles do")
    return release / model


def lost_keys(promised, found):
    return {command: lost for command in found if (lost := set(promised[command]) - found[command])}


def test_every_flag_is_still_there(release):
    today = interface.flags()
    for command, promised in recorded(release, "flags").items():
        for name, flag in promised.items():
            now = today[command][name]
            assert (now["values"], now["default"]) == (flag["values"], flag["default"]), (command, name)
            assert not now["choices"] or (flag["choices"] and set(flag["choices"]) <= set(now["choices"])), name
        required = {name for name, flag in today[command].items() if flag["required"]}
        assert required <= {name for name, flag in promised.items() if flag["required"]}, command


def test_every_public_call_still_binds(release):
    today = interface.signatures()
    for name, promised in recorded(release, "signatures").items():
        by_place = [parameter for parameter in promised if parameter[1] == "POSITIONAL_OR_KEYWORD"]
        assert today[name][: len(by_place)] == by_place, name
        assert [parameter for parameter in promised if parameter not in today[name]] == [], name
        added = [parameter for parameter in today[name] if parameter not in promised]
        assert all(default is not None or kind.startswith("VAR_") for _, kind, default in added), name


def test_every_json_key_is_still_there(release, tmp_path):
    promised, found = recorded(release, "keys"), interface.json_keys(tmp_path)
    assert lost_keys(promised, {command: found[command] for command in promised}) == {}


@pytest.mark.parametrize("model", interface.MODELS)
def test_every_command_takes_its_bundles(release, model, tmp_path):
    interface.write_data(tmp_path)
    found = interface.keys_on_bundle(stored_bundle(release, model), tmp_path)
    assert lost_keys(recorded(release, "keys"), found) == {}


@pytest.mark.parametrize("device", ["simulator", "reference"])
@pytest.mark.parametrize("model", interface.MODELS)
def test_its_bundles_give_the_same_outputs(release, model, device):
    expected = np.load(release / "answers.npz")[model]
    assert np.ptp(expected) > 0
    actual = interface.answer(stored_bundle(release, model), release / "photo.png", device)
    np.testing.assert_array_equal(actual, expected)
