"""`check`: eager mode and the converted function, side by side."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dy2static.ir.errors import ConversionError, user_error

from ..core.eager.values import EagerValue
from ..core.structures import Invocation
from ..jit import watching
from ..jit.differentiation import differentiated_by
from ..jit.modules import is_torch_tensor
from ..jit.tracebacks import hiding_our_frames
from . import comparing, slopes
from .comparing import Tolerance
from .dry_run import DryRun, dry_running, seeds_for
from .observer import Eager, Fallback, Observer
from .records import Outline
from .state import Recorded, State
from .tables import counted

_EXACTLY = Tolerance(0, 0, 8)


@dataclass(frozen=True)
class Difference:
    """`kind` is "error", "output", "gradient", "state" or "printed". Tensors are given as NumPy arrays."""

    kind: str
    name: str
    description: str
    eager: Any = field(repr=False, compare=False)
    converted: Any = field(repr=False, compare=False)

    def __str__(self) -> str:
        subjects = {
            "error": "The call",
            "gradient": f"The gradient of `{self.name}`",
            "state": f"After the call, `{self.name}`",
            "printed": "What is printed",
        }
        return f"{subjects.get(self.kind, f'`{self.name}`')} {self.description}."


@dataclass(frozen=True, repr=False)
class Comparison:
    """True if nothing differs. `compared` has the names of the outputs, the gradients and the state that changed."""

    function: str
    differences: list[Difference]
    compared: dict[str, list[str]]
    fallbacks: list[Fallback]
    is_repeatable: bool  # False if a second eager call differs from the first, so that the comparison means little.
    unchecked: list[str]  # The gradients that finite differences cannot measure here.

    @property
    def first(self) -> Difference | None:
        return self.differences[0] if self.differences else None

    def __bool__(self) -> bool:
        return not self.differences

    def __repr__(self) -> str:
        if self.first is None:
            nouns = {"output": "output", "gradient": "gradient", "state": "changed value"}
            counts = ", ".join(counted(len(names), nouns[kind]) for kind, names in self.compared.items())
            lines = [f"`{self.function}` is the same eagerly and converted: {counts}."]
        else:
            lines = [f"`{self.function}` differs when converted. {self.first}"]
            if others := ["the gradient of " * (d.kind == "gradient") + f"`{d.name}`" for d in self.differences[1:]]:
                more = f" and {len(others) - 5} more" * (len(others) > 5)
                lines.append(f"Also different: {', '.join(others[:5])}{more}.")
        if not self.is_repeatable:
            lines.append("But two eager calls differ too: it reads a clock, a file, an iterator or the like.")
        lines += [
            f"The gradient of `{name}` was not checked: the function jumps nearby, or is not finite there."
            for name in self.unchecked
        ]
        lines += [f"`{each.function}` ran eagerly both times: {each.error.problem}" for each in self.fallbacks]
        return "\n".join(lines)


@dataclass
class _Side:
    """All that one call did. Each kind of value is by name."""

    values: dict[str, dict[str, Recorded]]
    aliases: set[str]
    printed: str
    error: Exception | None


@hiding_our_frames
def check(
    function: Any, /, *args: Any, rtol: float | None = None, atol: float | None = None, **kwargs: Any
) -> Comparison:
    """Call `function(*args, **kwargs)` eagerly and converted, and name the first thing that differs.

    It compares outputs, gradients, what the call writes to and what it prints. Both calls start from the
    same state and random numbers, and their effects are undone. The result is true if they agree.
    The gradients of a function that `value_and_grad` made are compared with finite differences.
    """
    for name, given in (("rtol", rtol), ("atol", atol)):
        if given is not None and not (isinstance(given, numbers.Real) and given >= 0):
            raise user_error(ValueError, f"`{name}` must be a number that is not negative, but is {given!r}")
    observer = Observer()
    with dry_running("check", Invocation(function, args, kwargs), rtol=rtol, atol=atol) as dry_run:
        before = dry_run.before.values
        tolerance = Tolerance(rtol, atol, comparing.fraction_bits(before.values()))
        differentiated = differentiated_by(dry_run.converted)
        run, (_, own_args, own_kwargs) = dry_run.call.run, dry_run.call
        reference = run if differentiated is None else lambda: (differentiated.function(*own_args, **own_kwargs), None)
        call = run if differentiated is None else lambda: (run()[0], None)
        eager, converted = _side(dry_run, Eager(), reference), _side(dry_run, observer, call)
        if isinstance(converted.error, ConversionError):
            raise converted.error
        differences, compared = list(_differences(eager, converted, tolerance)), _compared_names(eager, before)
        if eager.error and not differences:  # They agree, but more likely than not the arguments are wrong.
            raise eager.error
        found: dict[str, slopes.Slopes | None] = {}
        if differentiated and not (eager.error or converted.error):
            found = dict(slopes.of_call(dry_run, differentiated, tolerance.fraction_bits))
        compared["gradient"] += [name for name, each in found.items() if each]
        differences += [_wrong_slope(name, each) for name, each in found.items() if each and not each.is_close]
        is_repeatable = not differences or not any(_differences(eager, _side(dry_run, Eager(), reference), tolerance))
    unchecked = [name for name, each in found.items() if not each]
    return Comparison(dry_run.name, differences, compared, list(observer.fallbacks.values()), is_repeatable, unchecked)


def _wrong_slope(name: str, found: slopes.Slopes) -> Difference:
    measured, claimed, _ = found
    text = f"gives a slope of {claimed:.6g} in a random direction, but finite differences give {measured:.6g}"
    return Difference("gradient", name, text, measured, claimed)


def _compared_names(side: _Side, before: Mapping[str, Recorded]) -> dict[str, list[str]]:
    def is_listed(kind: str, name: str, value: Recorded) -> bool:
        if value is None or name in side.aliases or (kind != "state" and isinstance(value, Outline)):
            return False
        return kind != "state" or name not in before or any(comparing.mismatches(name, before[name], value, _EXACTLY))

    return {
        kind: [name for name in values if is_listed(kind, name, values[name])] for kind, values in side.values.items()
    }


def _side(dry_run: DryRun, watcher: watching.Watcher, call: Callable[[], Any]) -> _Side:
    results, gradients, raised = State({}), None, None
    with dry_run.from_the_start(watcher):
        try:
            results = State({"result": call()})
            gradients = dry_run.gradients(seeds_for(results))
        except Exception as error:
            raised = error
        after = dry_run.state()
    values = {"output": results.values, "gradient": _recorded(gradients or {}), "state": after.values}
    return _Side(values, results.aliases | after.aliases, dry_run.printed(), raised)


def _recorded(gradients: Mapping[str, Any]) -> dict[str, Recorded]:
    """The names that one gradient has share one record."""
    theirs = State({name: each for name, each in gradients.items() if is_torch_tensor(each)}).values
    return {name: theirs.get(name, each) for name, each in gradients.items()}


def _differences(eager: _Side, converted: _Side, tolerance: Tolerance) -> Iterator[Difference]:
    if type(eager.error) is not type(converted.error):
        first, second = (_outcome(side.error) for side in (eager, converted))
        text = f"{first} in eager mode, but {second} when converted"
        yield Difference("error", "call", text, eager.error, converted.error)
    for kind, values in eager.values.items():
        others, within = converted.values[kind], tolerance
        if kind == "gradient":  # One that should be zero holds rounding error on the scale of the others.
            arrays = [each for each in map(comparing.elements, values.values()) if each is not None]
            within = dataclasses.replace(tolerance, scale=max(map(comparing.largest, arrays), default=0))
        reported = set()
        for name in filter(others.__contains__, values):  # One that a side lacks shows in the outline of its owner.
            pair = id(values[name]), id(others[name])
            if name not in eager.aliases or pair not in reported:
                for part, text, a, b in comparing.mismatches(name, values[name], others[name], within):
                    reported.add(pair)
                    yield Difference(kind, part, text, _plain(a), _plain(b))
    if words := comparing.text_mismatch(eager.printed, converted.printed, tolerance):
        yield Difference("printed", "stdout", words, eager.printed, converted.printed)


def _outcome(error: Exception | None) -> str:
    return "succeeds" if error is None else f"raises {type(error).__name__} ({str(error).partition(chr(10))[0]})"


def _plain(value: Recorded) -> Recorded:
    if isinstance(value, Outline):
        return value.text
    return comparing.elements(value) if isinstance(value, EagerValue) else value
