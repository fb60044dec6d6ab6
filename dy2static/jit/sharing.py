"""The code after a cut may write to a piece's results, so they must share just the memory that they would have."""

from __future__ import annotations

from collections.abc import Sequence

from dy2static.ir.errors import ConversionError

from ..core.box import Box
from ..core.speculation import MERGE_BY_VALUE, Retrace
from ..runtime.trace import Trace


def refuse_lost_sharing(trace: Trace, made: Sequence[object]) -> None:
    """`made` has the objects that a call makes anew. Each box among them that is no view gets memory of its own."""
    roots = {id(each): each for each in made if isinstance(each, Box) and each._root is None}
    if not any(_shares(trace, each, roots) for each in roots.values()):
        return
    if MERGE_BY_VALUE in trace.guards.relied_on:
        raise Retrace(MERGE_BY_VALUE)
    raise ConversionError(
        "A result of these statements may share its elements with another value, and they would get a copy each.",
        fix="Copy it where it is assigned.",
    )


def _shares(trace: Trace, box: Box, roots: dict[int, Box]) -> bool:
    """A result that on some path is an outside box itself is no obstacle: the program says which."""
    aliases = trace.aliases
    origins = aliases.origins(box)
    if not aliases.were_views.isdisjoint(origins) and any(map(trace.is_outside, origins.values())):
        return True
    others = [aliases.origins(each) for each in aliases.partners(box) if id(each) in roots]
    return any(key in other and not trace.is_outside(each) for other in others for key, each in origins.items())
