"""The code after a cut may write to a piece's results, so they must share just the memory that they would have."""

from __future__ import annotations

from dy2static.ir.errors import ConversionError

from ..core.box import Box
from ..core.speculation import MERGE_BY_VALUE, Retrace
from ..runtime.control.recipes import RecipeBuilder
from ..runtime.merging.schemas import Segment
from ..runtime.objects.journal import CONTAINERS
from ..runtime.objects.kinds import is_python_class
from ..runtime.objects.values import Choice, Deferred, Row
from ..runtime.trace import Trace


def refuse_lost_sharing(builder: RecipeBuilder, is_written: bool) -> None:
    """Each object that a call makes anew, and each item of a list that the program has built, is a separate one.

    A history of states is so common that its arrays count only if the function is seen to write to a result.
    """
    trace = builder.trace
    made = [each for each in builder.made() if _holds_state(each) and not trace.aliases.way_to(each)]
    roots = {id(each): each for each in (*made, *builder.segments)}
    if not any(_shares(trace, each, roots, is_written) for each in roots.values()):
        return
    if MERGE_BY_VALUE in trace.guards.relied_on:
        raise Retrace(MERGE_BY_VALUE)
    raise ConversionError(
        "A result of these statements may share its elements with another value, and they would get a copy each.",
        fix="Copy it where it is assigned.",
    )


def _holds_state(value: object) -> bool:
    if isinstance(value, Box):
        return value._root is None
    is_object = is_python_class(type(value)) and not isinstance(value, (tuple, Choice, Deferred, Row, Segment))
    return is_object or isinstance(value, CONTAINERS)


def _shares(trace: Trace, value: object, roots: dict[int, object], is_written: bool) -> bool:
    """A result that on some path is an outside box itself is no obstacle: the program says which."""
    aliases = trace.aliases
    origins = aliases.origins(value)
    may_be_view = isinstance(value, Box) and not aliases.were_views.isdisjoint(origins)
    if may_be_view and any(map(trace.is_outside, origins.values())):
        return True
    inner = {key: each for key, each in origins.items() if _holds_state(each) and not trace.is_outside(each)}
    for other in (each for each in aliases.partners(value) if id(each) in roots):
        counts_boxes = is_written or Segment not in (type(value), type(other))
        common = (inner[key] for key in aliases.origins(other) if key in inner)
        if any(counts_boxes or not isinstance(each, Box) for each in common):
            return True
    return False
