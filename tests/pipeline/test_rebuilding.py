"""Building into a folder that is in use: by a loaded model, or as a mount point."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import noise

import vitis_offload
from vitis_offload.bundle.contents import Bundle
from vitis_offload.errors import OffloadError
from vitis_offload.pipeline.writing import folder as folders


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rebuild(folder, bundle, copy):
    with folders.staged(folder) as new:
        new.rmdir()
        copy(bundle, new)


@pytest.mark.parametrize("device", ["reference", "simulator"])
def test_a_loaded_model_outlives_a_rebuild(classifier, segmenter, copy, device):
    folder, x = copy(classifier), noise((1, 3, 16, 16))
    expected, session = vitis_offload.load(folder, device)(x), vitis_offload.load(folder, device)
    rebuild(folder, segmenter, copy)
    with ThreadPoolExecutor() as pool:
        np.testing.assert_array_equal(pool.submit(session, x).result(), expected)


def test_the_files_of_two_builds_are_never_mixed(classifier, segmenter, copy):
    bundle = Bundle(copy(classifier))
    bundle.verify()
    rebuild(bundle.folder, segmenter, copy)
    with pytest.raises(OffloadError, match="has changed since it was loaded"):
        bundle.program(bundle.manifest.subgraphs[0])


def mount(folder, monkeypatch, shows=True, failing=""):
    """Like a mount point, the folder cannot be renamed, and nothing can be renamed into or out of it."""
    really_rename = Path.rename

    def rename(old, new):
        if folder in (old, new) or (folder in old.parents) != (folder in new.parents):
            raise OSError(errno.EBUSY if folder in (old, new) else errno.EXDEV, "Device or resource busy")
        if new == folder / failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return really_rename(old, new)

    monkeypatch.setattr(Path, "rename", rename)
    monkeypatch.setattr(folders, "_RENAME_EXCHANGE", 1 << 20)
    monkeypatch.setattr(os.path, "ismount", lambda path: shows and path == folder)


@pytest.mark.parametrize("shows", [True, False], ids=["from another file system", "from the same"])
def test_a_mount_point(classifier, three_subgraphs, copy, tmp_path, monkeypatch, shows):
    folder = tmp_path / "out"
    (folder / "lost+found").mkdir(parents=True)
    mount(folder, monkeypatch, shows)
    rebuild(folder, three_subgraphs, copy)
    (folder / "mine.txt").write_bytes(b"mine")
    rebuild(folder, classifier, copy)
    built = {
        Path(name): (classifier.path / name).read_bytes() for name in ("manifest.json", *Bundle(folder).manifest.files)
    }
    assert contents(folder) == {**built, Path("mine.txt"): b"mine"}
    assert list(tmp_path.iterdir()) == [folder] and not list(folder.glob(".*"))


def test_a_failure_on_a_mount_point_leaves_the_old_bundle(classifier, segmenter, copy, monkeypatch):
    folder = copy(classifier)
    before = contents(folder)
    mount(folder, monkeypatch, failing="vitis_ai_0.xmodel")
    with pytest.raises(OffloadError, match="No space left"):
        rebuild(folder, segmenter, copy)
    assert contents(folder) == before
