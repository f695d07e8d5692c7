"""Exponentials and their kin as polynomials, which LLVM vectorises. The C library's are called one value at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tvm import te, tirx, topi

_LARGEST_EXPONENT = 88.0  # below which the polynomial's result is still a float


def _each(x: Any, function: Callable[..., Any], *others: Any) -> Any:
    """The polynomials clamp their argument, which would hide a NaN."""

    def element(*at: Any) -> Any:
        return tirx.Select(tirx.isnan(x[at]), x[at], function(x[at], *(other[at] for other in others)))

    return te.compute(x.shape, element, name="result", tag="elemwise")


def _exp(x: Any) -> Any:
    infinity = tirx.const(math.inf, "float32")
    return _each(x, lambda x, y: tirx.Select(x > _LARGEST_EXPONENT, infinity, y), topi.fast_exp(x))


def _over_one_plus_exp(x: Any, numerator: Callable[[Any], Any]) -> Any:
    return _each(x, lambda x, y: numerator(x) / (1 + y), _exp(topi.negative(x)))


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "exp": _exp,
    "sigmoid": lambda x: _over_one_plus_exp(x, lambda _: 1),
    "nn.silu": lambda x: _over_one_plus_exp(x, lambda x: x),
    "tanh": lambda x: _each(x, lambda _, y: y, topi.fast_tanh(x)),
    "erf": lambda x: _each(x, lambda _, y: y, topi.fast_erf(x)),
    "nn.gelu": lambda x: _each(x, lambda x, y: x * (0.5 + 0.5 * y), topi.fast_erf(x * math.sqrt(0.5))),
}


def _softmax(x: Any, axis: int) -> Any:
    powers = _exp(topi.subtract(x, topi.max(x, axis, keepdims=True)))
    return topi.divide(powers, topi.sum(powers, axis, keepdims=True))


def _calling(function: Callable[..., Any], name: str) -> Callable[[Any, Any], Any]:
    def legalize(builder: Any, call: Any) -> Any:
        axis = [int(call.attrs.axis)] if function is _softmax else []
        return builder.call_te(function, call.args[0], *axis, primfunc_name_hint=name.removeprefix("nn."))

    return legalize


KERNELS = {name: _calling(function, name) for name, function in _FUNCTIONS.items()}
KERNELS["nn.softmax"] = _calling(_softmax, "softmax")
