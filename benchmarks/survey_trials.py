"""What `survey.py` measures of one case, in that case's own process. Each trial gives fields of its row."""

import contextlib
import enum
import functools
import io
import itertools
import operator
import random
import re
import statistics
import time
import types
import warnings

import numpy as np
from survey_cases import ALSO_REFUSED

import dy2static as ds

SEEDS = range(3)  # A number becomes an input at its third value.
SETTLING_CALLS = 10  # More, at most, in which a function may still be traced again or cut.


def seed_draws(seed):
    np.random.seed(seed)
    random.seed(seed)


def difference(found, expected, where, seen):
    """Where two values first differ, in type or beyond rounding, or None."""
    if type(found) is not type(expected):
        return f"{where} is {type(found).__name__}, not {type(expected).__name__}"
    if isinstance(expected, np.ndarray | np.generic | float):
        a, b = np.asarray(found), np.asarray(expected)
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{where} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
        if b.dtype.kind not in "fc":
            return None if np.array_equal(a, b) else f"{where} differs"
        floor = 1e-10 * max(1, np.abs(b[np.isfinite(b)]).max(initial=0))
        return None if np.allclose(a, b, 1e-7, floor, equal_nan=True) else f"{where} differs"
    if isinstance(expected, list | tuple):
        found, expected = dict(enumerate(found)), dict(enumerate(expected))
    elif hasattr(expected, "__dict__") and not isinstance(expected, type | types.FunctionType | enum.Enum | np.ufunc):
        if found is expected or id(expected) in seen:
            return None
        seen.add(id(expected))
        found, expected = vars(found), vars(expected)
    elif not isinstance(expected, dict):
        return None if isinstance(expected, types.MethodType) or found == expected else f"{where} differs"
    if list(found) != list(expected):
        return f"{where} has other keys or another length"
    return next(filter(None, (difference(found[k], expected[k], f"{where}[{k!r}]", seen) for k in expected)), None)


def weighted_sum(value):
    """One number that depends differently on each element of `value`."""
    if isinstance(value, dict):
        return weighted_sum(tuple(value.values()))
    if isinstance(value, tuple):
        return sum([(1 + 0.1 * i) * weighted_sum(part) for i, part in enumerate(value)])
    flat = np.ravel(np.asarray(value))
    return np.sum(flat * np.cos(np.arange(flat.size)))


def reason(error):
    """The first line of an error, and the line of the user's that it names."""
    at = re.search(r"([\w-]+\.py)(?::|\", line )(\d+)", str(error))
    return str(error).split("\n")[0] + (f" ({at[1]}:{at[2]})" if at else "")


class Trials:
    def __init__(self, case, module):
        self.case, self.module = case, module
        self.function = operator.attrgetter(case.name)(module)
        self.converted = ds.to_static(self.function)

    def arguments(self, seed):
        seed_draws(seed)
        return self.case.arguments(self.module, np.random.default_rng(seed))

    def run(self, function, seed):
        """The seconds that a call takes, and all that it leaves."""
        arguments = self.arguments(seed)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            start = time.perf_counter()
            result = function(*arguments)
            seconds = time.perf_counter() - start
        words = re.sub(r"[-+.\de]*\d", "#", printed.getvalue())  # Printed floats may differ in their last digits.
        draws = np.random.random(), random.random()
        return seconds, {"result": result, "arguments": arguments, "printed text": words, "next draws": draws}

    def compare(self, function, seed):
        """The seconds that `function` and the original take. Raises AssertionError if they differ."""
        plain_seconds, expected = self.run(self.function, seed)
        seconds, found = self.run(function, seed)
        for name in expected:
            where = difference(found[name], expected[name], name, set())
            assert where is None, where
        return seconds, plain_seconds

    def first_call(self):
        return {"first": self.compare(self.converted, SEEDS[0])[0]}

    def later_calls(self):
        for seed in SEEDS[1:]:
            self.compare(self.converted, seed)
        return {"right": True}

    def whole(self):
        converted = ds.to_static(self.function, full_graph=True)
        try:
            for seed in range(len(SEEDS) + 2):
                self.compare(converted, seed)
                if seed >= SEEDS[-1] and converted.get_traced_count() <= seed:
                    return {"whole": True, "right": True}
        except ds.ConversionError as error:
            if also := ALSO_REFUSED.get(self.case.name):
                return {"whole": False, "refusal": f"{reason(error)} Nor is {also}."}
            return {"whole": False, "refusal": reason(error)}
        return {"whole": False, "refusal": "It is traced again for every call."}

    def seconds_per_call(self, function, seeds):
        batch = [self.arguments(seed) for seed in seeds]
        start = time.perf_counter()
        for arguments in batch:
            function(*arguments)
        return (time.perf_counter() - start) / len(batch)

    def speed(self):
        """Every call has new data, so a function that is traced again for it pays for that."""
        seeds = itertools.count(len(SEEDS))
        for seed in itertools.islice(seeds, SETTLING_CALLS):
            seconds, plain_seconds = self.compare(self.converted, seed)
            if seconds < plain_seconds + 0.005:
                break
        count = min(30, 1 + int(0.003 / max(seconds, plain_seconds)))  # Short calls are timed in runs.
        rounds, deadline = [], time.perf_counter() + 0.2
        while len(rounds) < 3 or time.perf_counter() < deadline:
            batch = list(itertools.islice(seeds, count))
            rounds.append([self.seconds_per_call(each, batch) for each in (self.converted, self.function)])
        self.compare(self.converted, next(seeds))
        seconds, plain_seconds = map(statistics.median, zip(*rounds, strict=True))
        return {"speed": plain_seconds / seconds, "plain": plain_seconds}

    def gradient(self):
        """Compares the derivative along a random direction of each input with central differences."""
        paths = [(int(first), names) for first, *names in (path.split(".") for path in self.case.wrt)]
        function, output = self.function, self.case.output

        def loss(values, arguments):
            arguments = list(arguments)
            for (position, names), value in zip(paths, values):  # noqa: B905
                if names:
                    owner = arguments[position]
                    for name in names[:-1]:
                        owner = getattr(owner, name)
                    setattr(owner, names[-1], value)
                else:
                    arguments[position] = value
            result = function(*arguments)
            return weighted_sum(output(result, *arguments) if output else result)

        def evaluate(objective, moved=None, step=0.0):
            values = [functools.reduce(getattr, names, self.arguments(0)[position]) for position, names in paths]
            if moved is not None:
                values[moved] = values[moved] + step
            return values, objective(values, self.arguments(0))

        try:
            _, (value, gradients) = evaluate(ds.value_and_grad(loss))
        except ds.ConversionError as error:
            if error.at is None or "survey" in reason(error):
                raise
            return {"gradient": "refused", "gradient_error": reason(error)}
        values, expected = evaluate(loss)
        right, rng = np.isclose(value, expected), np.random.default_rng(1)
        for i, gradient in enumerate(gradients):
            direction = (np.abs(values[i]).mean() or 1.0) * rng.normal(size=np.shape(values[i]))
            direction = direction if direction.ndim else float(direction)
            slopes = (  # Several steps, since a large one may cross a kink and a small one drowns in rounding.
                (evaluate(loss, i, h * direction)[1] - evaluate(loss, i, -h * direction)[1]) / (2 * h)
                for h in (1e-6, 1e-8, 1e-10, 1e-4)
            )
            right &= any(np.isclose(np.sum(gradient * direction), slope, 1e-3, 1e-7) for slope in slopes)
        return {"gradient": "right" if right else "wrong"}


def run_trials(case, module, quick, send):
    """Sends the name of each trial before it starts, so that a stall can be blamed on it."""
    warnings.simplefilter("ignore")
    trials = Trials(case, module)

    def attempt(trial):
        send({"running": trial.__name__})
        try:
            fields = trial()
        except Exception as error:
            text = f"{type(error).__name__}: {reason(error)}"
            fields = {"gradient": "failed", "gradient_error": text} if trial == trials.gradient else {"wrong": text}
        send(fields)
        return fields

    if not quick:
        for trial in (trials.first_call, trials.later_calls, trials.speed, trials.whole):
            attempt(trial)
    elif not attempt(trials.whole).get("whole"):
        attempt(trials.first_call)
        attempt(trials.later_calls)
    if case.wrt:
        attempt(trials.gradient)
