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
pytestmark = pytest.mark.filterwarnings("ignore:This bundle is for timing only")
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
BUNDLES = [release / model for release in RELEASES for model in interface.MODELS if (release / model).is_dir()]
each_bundle = pytest.mark.parametrize("bundle", BUNDLES, ids=lambda path: f"{path.parent.name}-{path.name}")
# Left out, it spends what it did. Only a figure that is given has become a firm limit, as CHANGELOG.md says.
DEFAULTS_NOW_UNSET = {"extra_time"}


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def stored(bundle):
    need(platform.machine() == "x86_64" and machine.has_avx2(), "an x86 CPU with AVX2, as the stored bundles do")
    return bundle


def lost_keys(promised, found):
    """Which warnings a model earns is no promise, but a warning's code is: one of the models must still show it."""
    codes = {key for keys in found.values() for key in keys if key.startswith(".coded_warnings.")}
    return {command: lost for command in found if (lost := set(promised[command]) - found[command] - codes)}


@each_release
def test_every_flag_is_still_there(release):
    today = interface.flags()
    for command, promised in recorded(release, "flags").items():
        for name, flag in promised.items():
            now = today[command][name]
            flag = {**flag, "default": now["default"]} if name[2:].replace("-", "_") in DEFAULTS_NOW_UNSET else flag
            assert (now["values"], now["default"]) == (flag["values"], flag["default"]), (command, name)
            assert not now["choices"] or (flag["choices"] and set(flag["choices"]) <= set(now["choices"])), name
        required = {name for name, flag in today[command].items() if flag["required"]}
        assert required <= {name for name, flag in promised.items() if flag["required"]}, command


@each_release
def test_every_public_call_still_binds(release):
    today = interface.signatures()
    for name, promised in recorded(release, "signatures").items():
        # A default may move into the bundle. The stored bundles' predictions show that theirs is still the same.
        now = {parameter[0]: parameter for parameter in today[name]}
        may_be_unset = {p[0] for p in promised if p[2] and (name == "Session.predict" or p[0] in DEFAULTS_NOW_UNSET)}
        promised = [[*p[:2], "None"] if p[0] in may_be_unset and now.get(p[0], p)[2] == "None" else p for p in promised]
        by_place = [parameter for parameter in promised if parameter[1] == "POSITIONAL_OR_KEYWORD"]
        assert today[name][: len(by_place)] == by_place, name
        assert [parameter for parameter in promised if parameter not in today[name]] == [], name
        added = [parameter for parameter in today[name] if parameter not in promised]
        assert all(default is not None or kind.startswith("VAR_") for _, kind, default in added), name


@pytest.mark.parametrize(
    "record", sorted(RELEASES[0].parent.glob("release-*/header.json")), ids=lambda x: x.parent.name
)
def test_the_c_header_has_only_grown(record):
    today, promised = interface.header_declarations(interface.HEADER.read_text()), json.loads(record.read_text())
    assert {"offload_predict", "offload_box", "offload_status"} <= promised.keys()
    assert {name: today[name][: len(parts)] for name, parts in promised.items()} == promised
    # Callers fill these, and index arrays of the others.
    assert all(today[name] == promised[name] for name in ("offload_frame", "offload_thresholds", "offload_box"))


def test_every_json_key_is_still_there(tmp_path):
    found = interface.json_keys(tmp_path)
    for promised in (recorded(release, "keys") for release in RELEASES):
        assert lost_keys(promised, {command: found[command] for command in promised}) == {}


@each_bundle
def test_every_command_takes_its_bundles(bundle, tmp_path):
    interface.write_data(tmp_path)
    found = interface.keys_on_bundle(interface.as_if_trained(stored(bundle), tmp_path / "copy"), tmp_path)
    assert lost_keys(recorded(bundle.parent, "keys"), found) == {}


@pytest.mark.parametrize("device", ["simulator", "reference"])
@each_bundle
def test_its_bundles_give_the_same_outputs(bundle, device):
    expected, photo = np.load(bundle.parent / "answers.npz")[bundle.name], bundle.parent / "photo.png"
    assert np.ptp(expected) > 0
    np.testing.assert_array_equal(interface.answer(stored(bundle), photo, device), expected)
    if (bundle.parent / "predictions.npz").exists():  # the first release had no `predict`
        expected = np.load(bundle.parent / "predictions.npz")[bundle.name]
        assert len(expected) > 3 and np.ptp(expected) > 0
        np.testing.assert_allclose(interface.prediction(bundle, photo, device), expected, atol=1e-4)
