"""Builds a bundle's c folder as a user's project would, and runs the programs on a played board."""

import contextlib
import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np
from boards import Board, need_vart
from played.board import installed
from support import PROJECT, command, program

import vitis_offload
from vitis_offload.pipeline.writing import board_runtime

SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all"
_ASAN_OPTIONS = "allocator_may_return_null=1:verify_asan_link_order=0"  # the driver is loaded first
_sanitized = []
_ROW_GAP = 5  # as in exercise.c


class Programs:
    def __init__(self, bundle, folder, flags, *settings, emulator=()):
        need_vart()
        self.folder, self.emulator = folder, list(emulator)
        self._board, self._boards = None, contextlib.ExitStack()
        options = [f"-DCMAKE_{language}_FLAGS={flags} -Werror" for language in ("C", "CXX")]
        cmake, path = program("cmake", "cmake"), {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        source = ["-S", PROJECT / "tests/c", f"-DBUNDLE={os.fspath(bundle)}", "-DCMAKE_BUILD_TYPE=None"]
        options.append("-DOFFLOAD_VART=ON")
        command([cmake, *source, "-B", folder, *options, *settings], env=path)
        command([cmake, "--build", folder])

    def board(self, work):
        """The one on which programs run in that folder."""
        if not self._board or self._board.root != work / "board":
            self._boards.close()
            self._board = self._boards.enter_context(Board(work / "board"))
        return self._board

    def run(self, name, *words, work, status=0, board=None, **env):
        """A sanitizer's report fails the test."""
        env = {**(board or self.board(work)).env, "ASAN_OPTIONS": _ASAN_OPTIONS, **env}
        words = [*self.emulator, self.folder / name, *(os.fspath(w) if hasattr(w, "path") else w for w in words)]
        result = command(words, status, env, cwd=work, errors="replace", start_new_session=True)
        assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr, result.stderr
        return result

    def example(self, bundle, frame, work, **options):
        cv2.imwrite(str(work / "photo.ppm"), frame)
        return self.run("offload/example", bundle, "photo.ppm", work=work, **options)

    def on_frame(self, mode, frame, *words, work, **options):
        height, width = frame.shape[:2]
        np.pad(frame.reshape(height, -1), ((0, 0), (0, _ROW_GAP))).tofile(work / "frame")
        return self.run("exercise", mode, width, height, *words, work=work, **options).stdout


def sanitized(bundle, tmp_path_factory):
    """Built once in a process, as every bundle has the same sources."""
    if not _sanitized:
        _sanitized.append(Programs(bundle, tmp_path_factory.mktemp("c"), SANITIZERS))
    return _sanitized[0]


def cross_compiled(bundle, folder):
    """For aarch64, to run under qemu. There Debian's VART is built as for a board."""
    compilers = [program(f"aarch64-linux-gnu-{name}", "g++-aarch64-linux-gnu") for name in ("gcc", "g++")]
    need_vart()
    installed("--emulated")
    root = board_runtime.cache_folder() / "sysroot/root"
    libraries = [root / "usr/lib/aarch64-linux-gnu", root / "lib/aarch64-linux-gnu"]
    flags = f"-idirafter {root}/usr/include -L{libraries[0]} -Wl,-rpath-link,{os.pathsep.join(map(str, libraries))}"
    settings = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    settings += [f"-DCMAKE_{language}_COMPILER={path}" for language, path in zip(("C", "CXX"), compilers)]
    emulator = [program("qemu-aarch64", "qemu-user"), "-cpu", "cortex-a53", "-L", root]
    return Programs(bundle, folder, flags, *settings, emulator=emulator)


def rows(text, kind, count):
    """The numbers on the lines that start with that word."""
    lines = [line.split() for line in text.splitlines() if line.startswith(f"{kind} ")]
    return np.array([words[1 : 1 + count] for words in lines], float).reshape(-1, count)


def random_frame(height, width):
    """Smooth, with some grain."""
    generator = np.random.default_rng(height)
    smooth = cv2.resize(generator.integers(0, 216, (5, 6, 3), np.uint8), (width, height))
    return smooth + generator.integers(0, 40, smooth.shape, np.uint8)


FRAME = random_frame(45, 70)


def check_classes(programs, bundle, work):
    expected = vitis_offload.load(bundle).predict(FRAME)
    found = rows(programs.example(bundle, FRAME, work).stdout, "class", 2)
    assert found[:, 0].tolist() == expected.classes[:5].tolist()
    np.testing.assert_allclose(found[:, 1], expected.scores[:5], atol=1e-4)


def check_mask(programs, bundle, work, frame=FRAME):
    expected = vitis_offload.load(bundle).predict(frame)
    programs.example(bundle, frame, work)
    assert len(np.unique(expected)) > 1
    np.testing.assert_array_equal(cv2.imread(str(work / "mask.pgm"), cv2.IMREAD_UNCHANGED), expected)


def check_boxes(found, expected, tolerance=1e-5):
    assert len(expected) > 0 and found[:, 0].tolist() == expected.classes.tolist()
    np.testing.assert_allclose(found[:, 1], expected.scores, atol=tolerance)
    np.testing.assert_allclose(found[:, 2:], expected.boxes, atol=0.02)


def variant(bundle, folder, change=lambda manifest: None):
    """A copy of only what C needs of a bundle that has no proof, with a change to its manifest."""
    source = Path(bundle)
    manifest = json.loads((source / "manifest.json").read_text())
    (folder / "cpu").mkdir(parents=True)
    manifest["files"] = {
        name: digest for name, digest in manifest["files"].items() if name.startswith(("cpu/", "vitis_ai"))
    }
    for name in manifest["files"]:
        (folder / name).write_bytes((source / name).read_bytes())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder
