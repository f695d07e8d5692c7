"""The errors that users see, and a guard that turns a reader's low-level failures into them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class OffloadError(Exception):
    """A mistake that the user can mend. The message names the cause and the way out."""


class ProgramError(OffloadError):
    """Machine code that a DPU would refuse, hang on, or silently get wrong."""


class DeviceError(OffloadError):
    """The DPU or its runtime is missing, does not match, or misbehaves."""


class VerificationError(OffloadError):
    """Two answers that must agree do not."""


def first_line(error: BaseException) -> str:
    """Dependencies raise pages of text; the first line usually holds the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


@contextlib.contextmanager
def malformed(what: str, advice: str = "") -> Iterator[None]:
    """Report a missing key or a value of the wrong type, met while walking a file's structure, as damage to it."""
    try:
        yield
    except KeyError as error:
        raise OffloadError(f"{what} is damaged: it lacks {error}. {advice}".strip()) from error
    except (ArithmeticError, AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise OffloadError(f"{what} is damaged ({first_line(error)}). {advice}".strip()) from error
