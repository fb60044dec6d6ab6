"""`einsum`, as a series of matrix products."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from .. import dims, ops
from ..dispatch import Size, Value
from ..errors import user_error
from ..ops.elementwise import common_dtype
from .arranging import require_same_sizes
from .positions import diagonal_positions

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    """A value with a label for each axis. Those that `...` stands for are numbers, counted from the right."""

    value: Value
    labels: list[str]

    def arranged(self, *groups: Sequence[str]) -> Value:
        """With one axis for each group of labels. A label that this lacks has size 1."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        return ops.reshape(ops.transpose(self.value, order), [ops.size_product(self.sizes(each)) for each in groups])

    def sizes(self, labels: Sequence[str]) -> list[Size]:
        return [self.value.size(self.labels.index(label)) for label in labels if label in self.labels]

    def keeping(self, wanted: Sequence[str]) -> _Term:
        summed = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        return _Term(ops.reduce_sum.over(self.value, summed), [label for label in self.labels if label in wanted])


def _labels(text: str, rank: int | None, widest: int = 0) -> list[str]:
    """Of an operand of that rank; or of the result, whose `...` covers `widest` axes."""
    match = _SUBSCRIPTS.fullmatch(text)
    if match is None:
        raise user_error(ValueError, f"subscripts are letters and at most one `...`, but got {text!r}")
    before, ellipsis, after = match.groups()
    hidden = widest if rank is None else rank - len(before + after)
    if hidden < 0 or (hidden and not ellipsis):
        problem = "the result needs a `...` too" if rank is None else f"its operand has {rank} dimensions"
        raise user_error(ValueError, f"the subscripts are {text!r}, but {problem}")
    return [*before, *map(str, range(hidden, 0, -1)), *after]


def _without_repeats(term: _Term) -> _Term:
    value, labels = term
    for first, second in itertools.combinations(range(len(labels)), 2):
        if labels[first] == labels[second]:
            require_same_sizes(
                [value.size(first)], [value.size(second)], "a repeated subscript has the sizes {} and {}"
            )
            others = [axis for axis in range(len(labels)) if axis not in (first, second)]
            diagonal = ops.take(*diagonal_positions(ops.transpose(value, [*others, first, second])), axis=len(others))
            return _without_repeats(_Term(diagonal, [labels[axis] for axis in (*others, first)]))
    return term


def _product(a: _Term, b: _Term, wanted: Sequence[str]) -> _Term:
    a, b = a.keeping([*wanted, *b.labels]), b.keeping([*wanted, *a.labels])
    shared = [label for label in a.labels if label in b.labels]
    left, right = ([label for label in term.labels if label not in shared] for term in (a, b))
    batch, inner = [label for label in shared if label in wanted], [label for label in shared if label not in wanted]
    apart = [[label] for label in (*batch, *inner)]
    x, y = ops.broadcast_together(a.arranged(*apart, left), b.arranged(*apart, right), spare=1)
    common = [q if dim == 1 else p for p, q, dim in zip(x.sizes[:-1], y.sizes, x.shape, strict=False)]

    def matrices(value: Value) -> Value:  # The batch axes are left for `matmul` to broadcast.
        leading, depth = value.sizes[: len(batch)], common[len(batch) :]
        spread = ops.broadcast_to(value, [*leading, *depth, value.size(-1)])
        return ops.reshape(spread, [*leading, ops.size_product(depth), value.size(-1)])

    x, y = ops.swap_last(matrices(x)), matrices(y)
    product = ops.matmul(x, y) if inner else x * y
    return _Term(ops.reshape(product, [*product.sizes[:-2], *a.sizes(left), *b.sizes(right)]), [*batch, *left, *right])


def _contracted(terms: list[_Term], output: list[str]) -> _Term:
    """Always multiplies next the pair with the smallest product."""
    extents = {label: dim for term in terms for label, dim in zip(term.labels, term.value.shape, strict=True)}

    def others(pair: tuple[int, int]) -> list[_Term]:
        return [term for i, term in enumerate(terms) if i not in pair]

    def wanted(pair: tuple[int, int]) -> list[str]:
        return [*output, *(label for term in others(pair) for label in term.labels)]

    def cost(pair: tuple[int, int]) -> int:
        return dims.static_size(
            extents[each] for each in {*terms[pair[0]].labels, *terms[pair[1]].labels} & {*wanted(pair)}
        )

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms = [_product(terms[pair[0]], terms[pair[1]], wanted(pair)), *others(pair)]
    return terms[0].keeping(output)


def _laid_out(term: _Term, output: list[str]) -> Value:
    """A label that the result repeats puts the elements on a diagonal."""
    result = term.arranged(*([] if label in output[:axis] else [label] for axis, label in enumerate(output)))
    for axis, label in enumerate(output):
        if (first := output.index(label)) < axis:
            steps = ops.arange(result.size(first))
            rows, columns = (ops.unsqueeze(steps, range(1, len(output) - each)) for each in (first, axis))
            result = ops.where(rows.equals(columns), result, 0)
    return result


def contract(equation: str, *values: Value) -> Value:
    given, arrow, result = equation.replace(" ", "").partition("->")
    texts = given.split(",")
    if len(values) != len(texts):
        raise user_error(ValueError, f"{equation!r} describes {len(texts)} operands, but got {len(values)}")
    common_dtype([value.tensor_type for value in values], "fiuc")
    terms = [_Term(value, _labels(text, value.rank)) for value, text in zip(values, texts, strict=True)]
    used = [label for term in terms for label in term.labels]
    if not arrow:
        result = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    output = _labels(result, None, len({label for label in used if label.isdigit()}))
    if missing := [label for label in output if label not in used]:
        raise user_error(ValueError, f"the subscript {missing[0]!r} of the result is in no operand")
    return ops.identity(_laid_out(_contracted([*map(_without_repeats, terms)], output), output))
