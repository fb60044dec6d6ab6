"""Refusing the `try` and `with` statements that would matter when an exported program fails.

A converted function makes such a call again in Python, which an export does not have.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dy2static.ir import ops
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Block, Operation

from ..runtime.trace import Protected
from .messages import exception_class, raise_op


def refuse_lost_handlers(regions: Sequence[Protected], has_effects: bool) -> None:
    """Cleanup can be noticed only in a model that `has_effects`: one that prints, or changes its state or arguments."""
    for region in regions:
        failing = [each for each in Block((), region.operations).walk_executed() if _errors(each)]
        if region.caught is None:
            culprits, lost = failing * has_effects, "clean up"
        else:
            classes = _caught(region) if failing else []
            culprits, lost = [each for each in failing if _may_catch(classes, each)], "handle that"
        if culprits:
            at = culprits[0].location
            raise ConversionError(
                f"This `try` or `with` cannot be exported, because {f'line {at.line}' if at else 'its body'} "
                f"may raise when the model runs, and nothing would {lost}.",
                why="An exported model stops at its first error: it has no `except`, `finally` or `__exit__`.",
                fix="Test for the case with `if`, or handle the error where the model is called.",
                at=region.at,
            )


def _errors(operation: Operation) -> tuple[type[Exception], ...]:
    if operation.op in (raise_op, ops.check):
        return (exception_class(operation.attributes["error"]),)
    if operation.op is ops.check_index:
        return (IndexError,)
    return (ValueError, IndexError) if operation.checked else ()


def _caught(region: Protected) -> list[type]:
    def classes(named: object) -> Iterator[type]:
        if isinstance(named, tuple):
            for each in named:
                yield from classes(each)
        else:
            yield named if isinstance(named, type) else BaseException

    assert region.caught is not None
    try:
        return list(classes(region.caught()))
    except Exception:  # Python evaluates a clause only once there is an error.
        return [BaseException]


def _may_catch(classes: Sequence[type], operation: Operation) -> bool:
    """An op has only the built-in base of the user's exception, or of one of NumPy's such as `LinAlgError`."""
    return any(
        issubclass(error, caught)
        or (issubclass(caught, error) and (operation.op is raise_op or caught.__module__.startswith("numpy")))
        for error in _errors(operation)
        for caught in classes
    )
