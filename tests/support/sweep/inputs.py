"""Awkward versions of a case's arrays."""

import numpy as np

_SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 2.0, 0.5]
_EXTREME = {"float64": 1e170, "float32": 1e25, "float16": 300}  # The square of each is out of range.


def _with(values, count):
    def change(x, random):
        if x.size:
            x.flat[random.choice(x.size, min(count, x.size), replace=False)] = random.choice(values, min(count, x.size))
        return x

    return change


def _singular(x, random):
    """With a row that repeats another, in small integers, so that elimination finds an exact zero."""
    x = np.round(x).clip(-2, 2) + 0
    if x.ndim > 1 and x.shape[-2] > 1:
        x[..., 1, :] = x[..., 0, :]
    return x


def _rank_one(x, random):
    return np.broadcast_to(np.round(x[..., :1]) + 0, x.shape) if x.ndim else x


OF_ELEMENTS = {
    "ordinary": lambda x, random: x,
    "a NaN": _with([np.nan], 1),
    "infinity": _with([np.inf], 1),
    "minus infinity": _with([-np.inf], 2),
    "special values": _with(_SPECIAL, 5),
    "some zeros": _with([0.0], 3),
    "zeros": lambda x, random: np.zeros_like(x),
    "negative zeros": lambda x, random: -np.zeros_like(x),
    "ties": lambda x, random: np.round(x) + 0,
    "equal elements": lambda x, random: np.ones_like(x),
    "singular": _singular,
    "rank one": _rank_one,
    "tiny": lambda x, random: x / _EXTREME[x.dtype.name],
    "huge": lambda x, random: x * _EXTREME[x.dtype.name],
    "tails": lambda x, random: x * 25,
    "far from zero": lambda x, random: x + 1 / np.sqrt(np.finfo(x.dtype).eps),
}
OF_SIZES = {
    "no rows": lambda x: x[:0],
    "no columns": lambda x: x[..., :0],
    "one element": lambda x: x[(slice(1),) * x.ndim],
    "longer": lambda x: np.tile(x, (2,) * x.ndim),
}


def with_other_elements(arrays, seed):
    """Pairs of a description and arrays, whose shapes and layouts are those of `arrays`."""
    for label, change in OF_ELEMENTS.items():
        random, changed = np.random.default_rng([seed, *label.encode()]), [x.copy("K") for x in arrays]
        with np.errstate(all="ignore"):
            for x in changed:
                if x.dtype.kind == "f":
                    x[...] = change(x.copy(), random)
        yield label, changed


def with_other_sizes(arrays):
    for label, change in OF_SIZES.items():
        yield label, [np.array(change(x), order="F" if np.isfortran(x) else "C") for x in arrays]
