"""Each primitive gives the same result in compiled code as in the interpreter."""

import numpy as np
import pytest

from dy2static.executor.cpu.statements import STATEMENTS
from dy2static.ir import dims, ops
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import OPS
from dy2static.ir.types import ALL_DTYPES, BOOL, COMPLEX, FLOAT32, FLOAT64, INDEX, TensorType, dtype_kind, float_info
from support.programs import assert_same, build, compiled_forms, native, reference, tensor, types_of

REAL_DTYPES = [dtype for dtype in ALL_DTYPES if dtype not in COMPLEX]
UNARY = [
    ops.elementwise.barrier,
    *(ops.neg, ops.absolute, ops.sign, ops.floor, ops.rint, ops.sqrt, ops.bitwise_not),
    *(
        ops.exp,
        ops.log,
        ops.tanh,
        ops.erf,
        ops.sin,
        ops.cos,
        ops.expm1,
        ops.log1p,
        ops.log2,
        ops.log10,
        ops.careful_log,
    ),
]
BINARY = [
    *(
        ops.add,
        ops.subtract,
        ops.multiply,
        ops.divide,
        ops.floor_divide,
        ops.remainder,
        ops.power,
        ops.atan2,
        ops.copysign,
    ),
    *(ops.maximum, ops.minimum, ops.equal, ops.not_equal, ops.less_than, ops.less_equal),
    *(ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor),
]
ROUNDED_DIFFERENTLY = {
    "exp",
    "log",
    "tanh",
    "erf",
    "sin",
    "cos",
    "pow",
    "expm1",
    "log1p",
    "log2",
    "log10",
    "atan2",
    "careful_log",
}


def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype_kind(dtype) == "f":
        info = float_info(dtype)
        magnitudes = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 300, 1e10, 2.0**63, info.tiny, info.max, np.inf])
        magnitudes = magnitudes[(magnitudes <= float(info.max)) | np.isinf(magnitudes)].astype(dtype)
        return np.concatenate([magnitudes, -magnitudes, [dtype.type(np.nan)]])
    info = np.iinfo(dtype)
    return np.array([n for n in (info.min, -7, -2, -1, 0, 1, 2, 3, 7, 100, info.max) if n >= info.min], dtype)


def samples(shape, dtype, seed=0):
    """Small integers, whose sums are exact, with many ties."""
    return np.random.default_rng(seed).integers(0 if dtype.kind in "bu" else -3, 4, shape).astype(dtype)


def applicable(candidates, *operands):
    """The result of each op that takes this dtype."""
    results = []
    for op in candidates:
        try:
            results.append(op(*operands))
        except TypeError:
            continue
    return results


def elementwise_ops(x, y):
    casts = [ops.convert(x, dtype=dtype) for dtype in REAL_DTYPES]
    selections = [ops.select(x < y, x, y), ops.gate(x.differs(y), x)]
    return [*applicable(UNARY, x), *applicable(BINARY, x, y), *casts, *selections]


class Compared:
    """A function compiled once, to be checked on any number of inputs."""

    def __init__(self, function, *types):
        self.program = build(function, *types)
        self.compiled, self.reference = compiled_forms(self.program), reference(self.program)
        producers = self.program.body.producers()
        self.names = [producers[var].type if var in producers else "input" for var in self.program.body.yields]

    def check(self, *arrays):
        for run in self.compiled:
            self._compare(run, arrays)

    def _compare(self, run, arrays):
        for name, found, expected in zip(self.names, run(*arrays), self.reference(*arrays), strict=True):
            if name in ("maximum", "minimum") and dtype_kind(expected.dtype) == "f":
                # Which of two zeros NumPy picks depends on the processor.
                found, expected = found + 0, expected + 0
            assert_same(found, expected, (name, [array.shape for array in arrays]), 4 * (name in ROUNDED_DIFFERENTLY))


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_elementwise_ops_on_every_pair_of_edge_values(dtype):
    def function(column, row, a, b):
        return elementwise_ops(column, row) + elementwise_ops(a, b)

    values = edge_values(dtype)
    shapes = (dims.fresh(), 1), (dims.fresh(),), (), ()
    compared = Compared(function, *(tensor(*shape, dtype=dtype) for shape in shapes))
    for a, b in zip(values, np.roll(values, 3), strict=True):
        compared.check(values[:1, None], values[:1], np.array(a), np.array(b))
    for column, row in [
        (values, values),
        (values[:0], values),
        (values, values[:0]),
        (values, np.tile(values, 3)[::-2]),
    ]:
        compared.check(column[:, None], row, np.array(values[0]), np.array(values[0]))


def test_literals_keep_their_exact_values():
    def function():
        return [
            ops.full(shape, n, dtype)
            for dtype in REAL_DTYPES
            for n in edge_values(dtype).tolist()
            for shape in [(), (3,)]
        ]

    Compared(function).check()


def along_axes(x):
    reductions = [ops.reduce_max, ops.reduce_min] + [ops.reduce_sum] * (x.dtype != BOOL)
    results = [op.over(x, axes) for op in reductions for axes in ([0], [1], [0, 1])]
    for axis in (0, 1):
        results += [ops.argsort(x, axis=axis, descending=flag) for flag in (False, True)]
        results += [ops.cumsum(x, axis=axis)] if x.dtype != BOOL else []
    return results


@pytest.mark.parametrize("dtype", REAL_DTYPES, ids=str)
def test_reductions_and_ops_along_an_axis(dtype):
    def function(x, filled):
        extremes = [ops.argmax(filled, axis=axis, largest=flag) for axis in (0, 1) for flag in (False, True)]
        return along_axes(x) + extremes

    compared = Compared(function, *(tensor(dims.fresh(), dims.fresh(), dtype=dtype) for _ in range(2)))
    for shape in [(1, 1), (3, 16), (19, 37), (2, 9001)]:
        x = samples(shape, dtype)
        compared.check(x, x)
        if dtype_kind(dtype) == "f":
            x.flat[::7], x.flat[1::29], x.flat[2::31] = np.inf, np.nan, -np.inf
            compared.check(x, x)
    for shape in [(0, 3), (3, 0), (0, 0)]:
        compared.check(samples(shape, dtype), samples((1, 1), dtype))


def test_sums_of_ten_million_floats_are_as_accurate_as_numpys():
    generator = np.random.default_rng(0)
    run = native(build(lambda x: [ops.reduce_sum.over(x), ops.reduce_sum.over(x, [1])], tensor(2, dims.fresh())))
    for x in (np.full((2, 5_000_000), 0.1, FLOAT32), generator.random((2, 5_000_000), FLOAT32)):
        for found, axis in zip(run(x), (None, 1), strict=True):
            exact = x.sum(axis, np.float64)
            # Either may be lucky in its last rounding.
            assert np.all(np.abs(found - exact) <= np.abs(x.sum(axis) - exact) + np.spacing(found))


def moving_ops(x, index):
    rows, columns = x.sizes
    turned, backwards = ops.swap_last(x), ops.window(x, [rows - 1, 0], [rows, (columns + 1) // 2], [-1, 2])
    results = [turned, backwards, ops.reshape(turned, [rows * columns]), ops.broadcast_to(x, [2, rows, columns])]
    results += [
        ops.concat([x, backwards, x], 1),
        ops.concat([turned, turned], 0),
        ops.arange(columns, x.dtype) if x.dtype != BOOL else x,
    ]
    results += [
        ops.nonzero(ops.cast(x, BOOL)),
        ops.identity(x),
        ops.detach(x),
        ops.watch(x),
        ops.replace_data(x, turned),
    ]
    position = ops.checked_index(index, columns)
    taken = ops.take(x, position, axis=1)
    for accumulate in (False, True):
        results.append(ops.update_slice(x, backwards, [0, columns // 2], accumulate=accumulate))
        results.append(
            ops.put(x, position, ops.window(taken, [rows - 1, 0], taken.sizes, [-1, 1]), axis=1, accumulate=accumulate)
        )
    return [*results, position, taken, ops.take(turned, position, axis=0)]


@pytest.mark.parametrize("symbolic", [False, True], ids=["known sizes", "unknown sizes"])
def test_ops_that_move_elements(symbolic):
    def function(index, *tensors):
        return [result for x in tensors for result in moving_ops(x, index)]

    def arguments(shape, index):
        return [np.array(index, np.int64), *(samples(shape, dtype) for dtype in REAL_DTYPES)]

    first = arguments((5, 7), [6, -1, 0, 2])
    compared = Compared(function, *types_of(first, symbolic))
    compared.check(*first)
    for shape, index in [((1, 1), [0]), ((0, 3), [1]), ((3, 0), []), ((18, 33), [-33, 32])] * symbolic:
        compared.check(*arguments(shape, index))


def test_ops_between_scalars_and_tensors():
    def function(x, number, index):
        one = ops.reshape(ops.narrow(x, 0, index, 1), [])
        return [
            *(one, ops.reshape(number, [1, 1]), ops.broadcast_to(number, [index, 2]), ops.as_size(index)),
            *(ops.take(x, index, axis=0), ops.put(x, index, number, axis=0, accumulate=True)),
            *(ops.update_slice(one, number, [], accumulate=True), ops.update_slice(one, number, [])),
            *(ops.argmax(x, axis=0, largest=True), ops.nonzero(number > 0), ops.checked_index(-index, 4)),
            ops.constant(array=np.arange(6.0).reshape(2, 3).T) + ops.constant(array=np.array(2.0)),
        ]

    Compared(function, tensor(4), tensor(), INDEX).check(samples(4, FLOAT32), np.array(1.5, FLOAT32), np.array(2))


def test_an_unknown_size_of_one_is_broadcast():
    def function(x, y):
        return [ops.subtract(*ops.broadcast_together(x, y))]

    compared = Compared(function, tensor(dims.fresh(), 3), tensor(dims.fresh(), dims.fresh()))
    for first, second in [((4, 3), (4, 3)), ((1, 3), (4, 1)), ((4, 3), (1, 3)), ((0, 3), (1, 1))]:
        compared.check(samples(first, FLOAT32), samples(second, FLOAT32, 1))


def test_patches():
    def function(*images):
        results = []
        for x in images:
            for stride, padding, dilation in [
                ((1, 1), (0, 0), (1, 1)),
                ((2, 3), (1, 2), (2, 1)),
                ((1, 2), (4, 0), (1, 2)),
            ]:
                geometry = {"stride": stride, "padding": padding, "dilation": dilation}
                patches, (shape, sizes) = ops.unfold(x, size=(3, 2), **geometry), ops.split_sizes(x.sizes[2:])
                results += [patches, ops.fold(patches, *sizes, shape=shape, **geometry)]
        return results

    compared = Compared(
        function, tensor(2, 3, 7, 9), tensor(dims.fresh(), 2, dims.fresh(), dims.fresh(), dtype=FLOAT64)
    )
    for shape in [(1, 2, 3, 3), (3, 2, 8, 21), (0, 2, 4, 4)]:
        compared.check(samples((2, 3, 7, 9), FLOAT32), samples(shape, FLOAT64))


def test_lists_keep_their_older_versions():
    def function(x, count):
        empty = ops.list_new(element=TensorType((dims.ANY,), x.dtype))
        (items,) = for_loop(count, [empty], lambda i, s: [ops.list_set(s[0], i, ops.narrow(x, 0, 0, i))], [empty.type])
        last = count - 1
        cleared, replaced = ops.list_clear(items, last), ops.list_set(items, last, -x)
        sparse = ops.list_set(ops.list_new(element=items.type), count + 20, items)
        return [
            *(ops.list_get(each, last) for each in (replaced, items, ops.list_get(sparse, count + 20))),
            *(ops.list_extent(each) for each in (empty, items, cleared, sparse, ops.placeholder(items.type))),
            *(ops.list_has(each, last) for each in (empty, items, cleared, sparse)),
        ]

    compared = Compared(function, tensor(12), INDEX)
    for count in (1, 12):
        compared.check(np.arange(12, dtype=FLOAT32), np.array(count))


@pytest.mark.parametrize("executor", [reference, native])
def test_philox_gives_the_published_answer(executor):
    run = executor(build(lambda key, counter: [ops.random_bits(key, counter, shape=(4,))], INDEX, INDEX))
    (words,) = run(np.array(0), np.array(0))
    assert words.view(np.uint32).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_random_bits_for_any_key_counter_and_length():
    compared = Compared(lambda key, counter, n: [ops.random_bits(key, counter, n, shape=(None,))], INDEX, INDEX, INDEX)
    for numbers in [(1, 0, 0), (7, 3, 1), (-5, 2**32 - 3, 131), (2**63 - 1, -2, 64)]:
        compared.check(*map(np.array, numbers))


@pytest.mark.parametrize("dtype", sorted(COMPLEX), ids=str)
def test_complex_numbers_are_moved_and_taken_apart(dtype):
    def function(index, z):
        re, im = ops.parts(z)
        return [*moving_ops(z, index), re, im, ops.from_parts(im, re), z * z, ops.reduce_sum.over(z, [0])]

    given = [np.array([6, -1, 0]), samples((5, 7), dtype) + 1j * samples((5, 7), dtype, 1)]
    program = build(function, *types_of(given, True))
    for run in compiled_forms(program):
        for found, expected in zip(run(*given), reference(program)(*given), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_every_primitive_can_be_compiled_and_every_elementwise_one_is_listed_here():
    removed_or_built_in = {"identity", "detach", "watch", "replace_data", "as_size", "is_seeded", "constant"}
    primitives = {op for op in OPS.values() if op.kernel and op.name not in removed_or_built_in}
    elementwise = {op for op in primitives if isinstance(op, ops.Elementwise)}
    assert all(op in STATEMENTS or isinstance(op, ops.Reduction) for op in primitives - elementwise)
    others = {"cast", "where", "gate", "copy", "splat", "look_up", "real", "imag", "complex"}
    assert {op.name for op in elementwise - {*UNARY, *BINARY} if not op.name.startswith("call_")} == others
