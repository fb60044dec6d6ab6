"""Ways to apply the top-level tensor functions and `linalg`, in the format of `op_table`."""

import math

import dy2static as ds

from .op_table import COLUMN, ROW, Entry, M

CUBE, SQUARES = (2, 3, 2), (2, 3, 3)
T = ds.to_tensor


def joined(*results):
    """Several results as one vector."""
    return ds.concat([each.flatten() for each in results])


def ranks(x):
    """Small integers with repeats."""
    return (x.abs() * 2).astype("int64")


def positive_definite(x):
    return ds.matmul(x, x, transpose_y=True) + ds.eye(3, dtype=x.dtype)


def put_with(reduce, include_self=True):
    return lambda x, y: ds.put_along_axis(x, T([[2, 0, 2], [1, 1, 1]]), y, 1, reduce, include_self)


def special_values(x):
    return x * T([1, math.inf, math.nan], x.dtype)


def changed_in_place(x, y):
    copy = x.clone()
    copy[0].add_(y)
    copy.tril_(1).scale_(2.0, 1.0)
    return copy


def reshaped_in_place(x):
    copy = x * 2
    copy.unsqueeze_(0).transpose_([2, 0, 1])
    return copy.flatten_(1)


def masked_assignment(x):
    copy = x.clone()
    copy[x > 0] = 0.5
    return copy


def seeded(draw):
    def function(x):
        ds.seed(5)
        return draw(x)

    return function


def drawn_twice(x):
    state = ds.get_rng_state()
    first = ds.rand(x.shape, x.dtype)
    ds.set_rng_state(state)
    return x + (first == ds.rand(x.shape, x.dtype)).astype(x.dtype)


def random_entry(name, draw):
    return Entry(name, seeded(draw), [M], positive=True)


ELEMENTWISE = [
    Entry("where-fmax", lambda x, y: joined(ds.fmax(x, y), ds.fmin(x, y)), [M, ROW]),
    Entry("tan", lambda x: ds.tan(x / 2), [M]),
    Entry("asin", lambda x: ds.asin(x / 2.5), [M]),
    Entry("acos", lambda x: ds.acos(x / 2.5), [M]),
    Entry("atan", ds.atan, [M]),
    Entry("sinh", ds.sinh, [M]),
    Entry("cosh", ds.cosh, [M]),
    Entry("square", lambda x: ds.square(x) + ds.reciprocal(x), [M]),
    Entry("trunc", lambda x: joined(ds.trunc(x), ds.ceil(x), ds.round(x + 0.001, 1)), [M]),
    Entry("add-alpha", lambda x, y: ds.add(x, y, alpha=2) * ds.subtract(x, y, alpha=-0.5), [M, ROW]),
    Entry("quotients", lambda x: ds.divide(ranks(x) - 3, T(-2), rounding_mode="trunc"), [M]),
    Entry("lerp", lambda x, y, w: ds.lerp(x, y, w / 2), [M, ROW, COLUMN]),
    Entry("scale", lambda x: ds.scale(x, 2.0, 1.0) * ds.scale(x, 0.5, 3.0, False, "tanh"), [M]),
    Entry("add_n", lambda x, y: ds.add_n([x, y, x]), [M, M]),
    Entry("nan_to_num", lambda x: x * ds.nan_to_num(special_values(x.detach().sign()), 2.0, 3.0, -4.0), [M]),
    Entry("isnan", lambda x: joined(*(f(special_values(x)) for f in (ds.isnan, ds.isinf, ds.isfinite))), [M]),
    Entry("isclose", lambda x, y: joined(ds.isclose(x, y, 0.5, 0.3), ds.allclose(x, y), ds.allclose(x, x)), [M, M]),
    Entry("equal_all", lambda x, y: joined(ds.equal_all(x, x), ds.equal_all(x, -x), ds.equal_all(x, y)), [M, (3, 2)]),
    Entry("comparisons", lambda x, y: joined(x < y, x <= y, x > y, x >= y, x == y, x != y), [M, ROW]),
    Entry(
        "logical", lambda x: joined(*(f(x > 0, x > -1) for f in (ds.logical_and, ds.logical_or, ds.logical_xor))), [M]
    ),
    Entry("bits", lambda x: joined(ranks(x) & T(2), ranks(x) | T(1), ranks(x) ^ T(3), ~ranks(x)), [M]),
    Entry("shifts", lambda x: joined(ranks(x) << 2, -ranks(x) >> 1, ds.logical_not(x > 0).astype("int64")), [M]),
]
CREATION = [
    Entry("like", lambda x: x * ds.full_like(x, 3) + ds.ones_like(x) + ds.zeros_like(x), [M]),
    Entry("filled", lambda x: x * ds.full(x.shape, 2, x.dtype) + ds.ones(x.shape[1:], x.dtype), [M]),
    Entry("empty", lambda x: ds.empty(x.shape, x.dtype).fill_(1.0) + ds.empty_like(x).zero_(), [M]),
    Entry("arange", lambda x: x * ds.arange(1, 2 * x.shape[1], 2, x.dtype), [M]),
    Entry("linspace", lambda x: x * ds.linspace(-1, 2.5, x.shape[1], x.dtype), [M]),
    Entry("assign", lambda x: ds.assign(x) * ds.assign([1.5, 2.0, 3.0]), [M]),
    Entry("shape", lambda x: joined(ds.shape(x), ds.numel(x)), [CUBE]),
    Entry("meshgrid", lambda x, y: joined(*ds.meshgrid(x, y), *ds.meshgrid(x, y, indexing="xy")), [(2,), ROW]),
    Entry("tril", lambda x: joined(ds.tril(x), ds.tril(x, -1), ds.triu(x, 1)), [CUBE]),
    Entry("diag", lambda x, y: joined(ds.diag(x, 1), ds.diag(y, -1, 7)), [M, (2,)]),
    Entry("diagonal", lambda x: joined(ds.diagonal(x, 1, 2, 1), ds.trace(x, -1)), [CUBE]),
    Entry("rng_state", seeded(drawn_twice), [M]),
    random_entry("normal", lambda x: ds.normal(x, 2.0) + ds.randn([3], x.dtype) + ds.uniform([3], x.dtype, -1, seed=2)),
    random_entry("randperm", lambda x: ds.randperm(x.shape[1]) + ds.randint(0, 9, [3]) * 10),
    random_entry("bernoulli", lambda x: ds.bernoulli(x / 2)),
    random_entry("multinomial", lambda x: joined(ds.multinomial(x, 2), ds.multinomial(x, 4, True))),
]
REDUCTIONS = [
    Entry("scan-prod", lambda x: joined(ds.prod(x, [0, 2]), ds.prod(x[0])), [CUBE]),
    Entry("scan-cumprod", lambda x: ds.cumprod(x, 1), [(2, 5)]),
    Entry("amax", lambda x: ds.amax(x, 1, True) * ds.amin(x), [M]),
    Entry("var", lambda x: joined(ds.var(x, 1), ds.var(x, [0, 1], correction=0)), [M]),
    Entry("all", lambda x: joined(ds.all(x > -1, 0), ds.any(x > 1, 1)), [M]),
    Entry("positions", lambda x: joined(ds.argmax(x), ds.argmin(x, 0), ds.argsort(x), ds.count_nonzero(x > 0, 1)), [M]),
    Entry("searchsorted", lambda x, y: ds.searchsorted(x.sort(), y), [(5,), M]),
    Entry("searchsorted-rows", lambda x: ds.searchsorted(ranks(x).sort(), ranks(x), right=True), [(2, 4)]),
    Entry("unique", lambda x: joined(*ds.unique(ranks(x), True, True, True)), [M]),
    Entry("unique-axis", lambda x: joined(*ds.unique(ranks(x) // 3, True, True, True, axis=1)), [(2, 6)]),
    Entry(
        "bincount",
        lambda x: joined(ds.bincount(ranks(x)).astype(x.dtype), ds.bincount(ranks(x), x.detach(), 6)),
        [(5,)],
    ),
]
LAYOUT = [
    Entry("squeeze", lambda x: ds.squeeze(ds.unsqueeze(x, [0, -1]), 0), [M]),
    Entry("moveaxis", lambda x: joined(ds.moveaxis(x, [0, 1], [2, 0]), ds.t(x[0])), [CUBE]),
    Entry("expand_as", lambda x, y: ds.expand_as(x, y) * ds.broadcast_to(x, y.shape) * y, [COLUMN, M]),
    Entry("repeat_interleave", lambda x: joined(ds.repeat_interleave(x, 2), ds.repeat_interleave(x, 3, 0)), [M]),
    Entry("repeat_interleave-counts", lambda x: ds.repeat_interleave(x, T([2, 0, 3]), 1), [M]),
    Entry("roll", lambda x: ds.roll(x, 4) * ds.roll(x, [1, -4], [0, 1]) + ds.flip(x, [1]), [M]),
    Entry("chunk", lambda x: ds.stack(ds.chunk(x, 2, 1)), [(2, 4)]),
    Entry("unbind", lambda x: joined(*ds.unbind(x, 1), *ds.unstack(x, 0, 2)), [M], fixed_axes=1),
    Entry(
        "slice-function", lambda x: joined(ds.slice(x, [1], [-2], [9]), ds.strided_slice(x, [1], [2], [0], [-2])), [M]
    ),
    Entry("flags", lambda x: joined(x[True], x[:, x.sum() > -99, 1]), [M]),
    Entry("masked_assignment", masked_assignment, [M]),
    Entry("in_place", changed_in_place, [M, ROW]),
    Entry("in_place-shape", reshaped_in_place, [M]),
]
INDEXING = [
    Entry("gather", lambda x: joined(ds.gather(x, T([2, -3, 2]), 1), ds.gather(x, 1, T([[1], [0]]))), [M]),
    Entry("gather_nd", lambda x: ds.gather_nd(x, T([[[0, 1], [1, 2]], [[0, 1], [1, 0]]])), [CUBE]),
    Entry("index_select", lambda x: ds.index_select(x, T([2, 2, 0]), 1), [M]),
    Entry("index_add", lambda x, y: ds.index_add(x, T([2, 2]), 1, y, 2), [M, (2, 2)]),
    Entry("take_along_axis", lambda x: ds.take_along_axis(x, T([[2, 0, 2, 1]]), 1), [M]),
    Entry("put_along_axis", put_with("assign"), [M, M]),
    Entry("put_along_axis-broadcast", lambda x: ds.put_along_axis(x, T([[1]]), T([9.0], x.dtype), 0), [M]),
    Entry("put_along_axis-add", put_with("add", include_self=False), [M, M]),
    Entry("put_along_axis-mul", put_with("mul"), [M, M]),
    Entry("put_along_axis-mean", put_with("mean"), [M, M]),
    Entry("put_along_axis-amax", put_with("amax"), [M, M]),
    Entry("put_along_axis-amin", put_with("amin", include_self=False), [M, M]),
    Entry("scatter", lambda x, y: ds.scatter(x, T([2, 0]), y), [(3, 2), (2, 2)]),
    Entry("scatter-sum", lambda x, y: ds.scatter(x, T([1, 1]), y, overwrite=False), [(3, 2), (2, 2)]),
    Entry("scatter_nd_add", lambda x, y: ds.scatter_nd_add(x, T([[0, 1], [1, 2], [0, 1]]), y), [M, ROW]),
    Entry("masked_select", lambda x, y: ds.masked_select(x, y > 0), [ROW, M]),
    Entry("masked_fill", lambda x: ds.masked_fill(x, x[0] > 0, -2.5), [M]),
    Entry("nonzero", lambda x: joined(ds.nonzero(x > 0), *ds.where(x < 0)), [M]),
]
LINALG = [
    Entry("bmm", ds.bmm, [(2, 1, 3), CUBE]),
    Entry("outer", lambda x, y: joined(ds.outer(x, y), ds.dot(y, y), ds.mm(x, x.T)), [COLUMN, ROW]),
    Entry("einsum", lambda x, y: ds.einsum("bij,bjk->kbi", x, y), [(2, 2, 3), CUBE]),
    Entry("einsum-three", lambda x, y, z: ds.einsum("ij,k,jk", x, y, z), [M, (2,), (3, 2)]),
    Entry("einsum-broadcast", lambda x, y: ds.einsum("...ij,...j->...i", x, y), [(2, 1, 1, 3), M]),
    Entry("einsum-diagonal", lambda x: joined(ds.einsum("iji->j", x), ds.einsum("i->ii", x[0, 0])), [CUBE]),
    Entry("norm", lambda x: joined(ds.norm(x), *(ds.linalg.norm(x, p, 1) for p in (1, 3, -1.5, math.inf))), [M]),
    Entry("norm-matrix", lambda x: joined(*(ds.linalg.norm(x, p, [2, 1]) for p in ("fro", 1, -math.inf))), [CUBE]),
    Entry("singular_values", lambda x: ds.linalg.norm(x, -2, [1, 0]), [(2, 2)]),
    Entry("solve", ds.linalg.solve, [SQUARES, (1, 3, 1)]),
    Entry("solve-vector", ds.linalg.solve, [(2, 2, 2), (2,)]),
    Entry("solve-right", lambda x, y: ds.linalg.solve(x, y, left=False), [(2, 2), (3, 2)]),
    Entry("solve-inv", ds.linalg.inv, [(3, 3)]),
    Entry("cholesky", lambda x: ds.linalg.cholesky(positive_definite(x)), [(2, 3, 1)]),
    Entry("cholesky-upper", lambda x: ds.linalg.cholesky(positive_definite(x), upper=True), [(3, 2)]),
    Entry("triangular_solve", ds.linalg.triangular_solve, [(2, 2, 2), (2, 2)]),
    Entry("triangular_solve-unit", lambda x, y: ds.linalg.triangular_solve(x, y, True, True, True), [(3, 3), (3, 1)]),
]
TABLE = ELEMENTWISE + CREATION + REDUCTIONS + LAYOUT + INDEXING + LINALG
