"""The cache's files: exact, bounded, and harmless when damaged, raced for or impossible to write."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from vitis_offload.cache.encoding import Decoder, digest
from vitis_offload.cache.store import Store, size_limit
from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.program import Port
from vitis_offload.errors import OffloadError

KEYS = [digest(index) for index in range(4)]
VALUE = {3: (b"code", [np.float32(0.1), 0.1, None]), "a": Port("x", (1, 2), 3, 0, 8), "b": Activation.RELU}


def test_values_come_back_with_their_types(tmp_path):
    store = Store(tmp_path, 1 << 20)
    assert store.get(KEYS[0]) is None
    store.put(KEYS[0], [VALUE, np.arange(6, dtype=np.int8).reshape(2, 3).T])
    value, array = store.get(KEYS[0])
    assert repr(value) == repr(VALUE) and array.dtype == np.int8 and array.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_different_values_have_different_digests():
    values = [1, 1.0, True, "1", (1,), [1], np.int8(1), np.int8([1]), np.uint8([1]), np.int8([[1]]), b"\1", [[1], []]]
    assert len(set(map(digest, values))) == len(values)


def test_a_damaged_entry_is_a_miss_or_is_right(tmp_path):
    store = Store(tmp_path, 1 << 20)
    store.put(KEYS[0], VALUE)
    (path,) = tmp_path.iterdir()
    whole, results = path.read_bytes(), set()
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            results.add(repr(store.get(KEYS[0])))
    assert "None" in results and results <= {"None", repr(VALUE)}
    (tmp_path / f"{KEYS[1]}.npz").write_bytes(whole)
    assert store.get(KEYS[1]) is None


def test_only_our_own_data_classes_are_made():
    for name in (
        ["subprocess", "Popen"],
        ["vitis_offload.cache.store", "Path"],
        ["vitis_offload.cache.store", "Store"],
    ):
        with pytest.raises((TypeError, KeyError)):
            Decoder([])(["dataclass", name, {}])


def test_the_least_recently_used_goes_first(tmp_path):
    store, value = Store(tmp_path, 250_000), bytes(100_000)
    (tmp_path / "notes.npz").write_bytes(value)
    for age, key in enumerate(KEYS[:2]):
        store.put(key, value)
        os.utime(tmp_path / f"{key}.npz", (age, age))
    store.get(KEYS[0])
    store.put(KEYS[2], value)
    store.put(KEYS[3], 3 * value)
    assert {path.stem for path in tmp_path.iterdir()} == {KEYS[0], KEYS[2], "notes"}


def test_racing_builds_see_whole_entries_or_none(tmp_path):
    def race(index):
        store, key = Store(tmp_path, 250_000), KEYS[index % 4]
        store.put(key, key.encode() * 1500)
        return store.get(key) in (None, key.encode() * 1500)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(race, range(64)))
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 250_000


def test_a_cache_that_cannot_be_written_keeps_nothing(tmp_path):
    (tmp_path / "file").touch()
    store = Store(tmp_path / "file" / "cache", 1 << 20)
    store.put(KEYS[0], VALUE)
    assert store.get(KEYS[0]) is None


def test_the_size_must_be_a_number(monkeypatch):
    monkeypatch.setenv("OFFLOAD_CACHE_MB", "2GB")
    with pytest.raises(OffloadError, match="whole number of megabytes"):
        size_limit()
