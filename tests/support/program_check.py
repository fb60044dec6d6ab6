"""Runs a generated program eagerly and converted, and compares all that a caller could observe."""

import contextlib
import io
import linecache
import math
import random
import zlib
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import dy2static as ds
from dy2static.jit.concrete_program import ConcreteProgram, ProgramFailed

TOLERANCE = {"rtol": 1e-9, "atol": 1e-11}
WIDTHS = [bool, int, float, ds.Tensor]

# The documented kinds of refusal that these programs can meet, by a part of their message.
REFUSALS = {
    "may be the same object as one written in place": "write to a merged alias",
    "takes more than 8 kinds of value": "too many kinds of value",
    "The state of this loop does not settle": "loop state that does not settle",
}


class Verdict(NamedTuple):
    kind: str  # "equal", "refused" or "different"
    detail: str = ""
    reruns: int = 0  # Calls whose program raised, and which were then made eagerly.


class Difference(Exception):
    pass


class State:
    def __init__(self):
        self.weight = ds.to_tensor(np.array([0.7, -0.4, 0.2]), stop_gradient=False)
        self.vector = ds.to_tensor(np.array([-0.3, 0.6, 0.1]))
        self.buffer = ds.to_tensor(np.array([0.5, -0.5, 0.05]))
        self.count = 3
        self.log = []


class Observation(NamedTuple):
    error: Exception | None
    result: Any
    effects: dict[str, Any]
    leaves: dict[str, ds.Tensor]


def load(source):
    """The program's `main`, with its source where the converter will look for it."""
    filename = f"<generated {zlib.crc32(source.encode()):08x} {len(source)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = {"__name__": "generated", "ds": ds}
    exec(compile(source, filename, "exec"), namespace)
    return namespace["main"]


def inputs_for(rng):
    return [([[rng.uniform(-1, 1) for _ in range(3)] for _ in "xy"], n) for n in rng.sample(range(4), 3)]


def printed_word(word):
    if word in ("True", "False"):
        return word == "True"
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word)
    return word


def observe(function, namespace, vectors, n):
    x, y = (ds.to_tensor(np.array(each), stop_gradient=False) for each in vectors)
    state, output, result, error = State(), io.StringIO(), None, None
    first_vector, namespace["calls"] = state.vector, 0
    with contextlib.redirect_stdout(output):
        try:
            result = function(x, y, ds.to_tensor(n), state)
        except Exception as raised:
            error = raised
    effects = {
        **vars(state),
        "first vector": first_vector,
        "arguments": (x, y),
        "calls": namespace["calls"],
        "output": [printed_word(word) for word in output.getvalue().split()],
    }
    return Observation(error, result, effects, {"x": x, "y": y, "weight": state.weight})


def compare(expected, actual, path):
    """Raises `Difference`, or gives the pairs in which `actual` is a tensor."""
    kinds = type(expected), type(actual)
    if all(kind in WIDTHS for kind in kinds) and WIDTHS.index(kinds[0]) <= WIDTHS.index(kinds[1]):
        want, got = (each.numpy() if isinstance(each, ds.Tensor) else each for each in (expected, actual))
        if kinds[0] is ds.Tensor and (want.shape, want.dtype) != (got.shape, got.dtype):
            raise Difference(f"{path}: {want.dtype}{want.shape} became {got.dtype}{got.shape}")
        if not np.all(np.abs(np.subtract(got, want, dtype=float)) <= TOLERANCE["atol"] + TOLERANCE["rtol"] * abs(want)):
            raise Difference(f"{path}: {want} became {got}")
        if kinds[0] is ds.Tensor and actual.stop_gradient and not expected.stop_gradient:
            raise Difference(f"{path}: lost its gradient")
        return [(expected, actual)] if kinds[1] is ds.Tensor else []
    if kinds[0] is not kinds[1]:
        raise Difference(f"{path}: {kinds[0].__name__} became {kinds[1].__name__}")
    if isinstance(expected, dict) and list(expected) == list(actual):
        return [pair for key in expected for pair in compare(expected[key], actual[key], f"{path}[{key!r}]")]
    if isinstance(expected, (list, tuple)) and len(expected) == len(actual):
        return [pair for i, each in enumerate(expected) for pair in compare(each, actual[i], f"{path}[{i}]")]
    if isinstance(expected, (dict, list, tuple)) or expected != actual:
        raise Difference(f"{path}: {expected} became {actual}")
    return []


def backpropagate(values):
    terms = [
        ds.sum(value * ds.to_tensor(np.cos(np.arange(math.prod(value.shape)) + i).reshape(value.shape)))
        for i, value in enumerate(values)
        if isinstance(value, ds.Tensor) and not value.stop_gradient
    ]
    if terms:
        sum(terms[1:], terms[0]).backward()


def compare_calls(eager, converted, unused):
    """The output at position `unused` gets no gradient. A list is used whole or not at all."""
    if type(eager.error) is not type(converted.error):
        raise Difference(f"exception: {eager.error!r} became {converted.error!r}") from converted.error
    pairs = compare(eager.result, converted.result, "result")
    if isinstance(eager.result, tuple):
        pairs = compare(*(each.result[:unused] + each.result[unused + 1 :] for each in (eager, converted)), "result")
    compare(eager.effects, converted.effects, "effects")
    pairs += compare(*([each.effects[key] for key in ("vector", "buffer", "log")] for each in (eager, converted)), "")
    backpropagate([expected for expected, _ in pairs])
    try:
        backpropagate([actual for _, actual in pairs])
    except Exception as error:
        raise Difference(f"backward: raised {error!r}") from error
    for name, leaf in eager.leaves.items():
        compare(leaf.grad, converted.leaves[name].grad, f"{name}.grad")


@contextlib.contextmanager
def recording_reruns():
    failures, run = [], ConcreteProgram.__call__

    def spy(*args):
        try:
            return run(*args)
        except ProgramFailed as failure:
            failures.append(failure.__context__)
            raise

    with mock.patch.object(ConcreteProgram, "__call__", spy):
        yield failures


def raised_on_the_way(error):
    """A program stops at its first exception, which in eager mode a `finally` may replace with another."""
    return [] if error is None else [type(error), *raised_on_the_way(error.__context__)]


def check_calls(source, executor, failures):
    """The kind of refusal, or None if every call is equal."""
    rng, function = random.Random(source), load(source)
    static = ds.jit.to_static(function, backend=executor, full_graph=True)
    unused = rng.randrange(5)
    for given in inputs_for(rng):
        before = len(failures)
        eager, converted = (observe(each, function.__globals__, *given) for each in (function, static))
        if isinstance(converted.error, ds.ConversionError):
            kind = next((kind for text, kind in REFUSALS.items() if text in str(converted.error)), None)
            if kind is None:
                raise Difference(f"undocumented refusal: {converted.error.problem}") from converted.error
            compare(observe(lambda *_: None, {}, *given).effects, converted.effects, "effects of a refusal")
            return kind
        for failure in failures[before:]:
            if type(failure) not in raised_on_the_way(eager.error):
                raise Difference(f"rerun: the program raised {failure!r}, eager mode {eager.error!r}") from failure
        compare_calls(eager, converted, unused)
    return None


def check(source, executor):
    with recording_reruns() as failures:
        try:
            refusal = check_calls(source, executor, failures)
        except Difference as difference:
            return Verdict("different", str(difference), len(failures))
    return Verdict("refused" if refusal else "equal", refusal or "", len(failures))
