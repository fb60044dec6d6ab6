"""Views, writes, arguments and control flow in NumPy code."""

import collections
import functools
import itertools
import warnings

import numpy as np
import pytest

import dy2static as ds
from dy2static.ir.program import FOR
from support import numpy_programs
from support.plain import agrees, assert_same, like_numpy

pytestmark = pytest.mark.cpu_only

strict = functools.partial(ds.to_static, full_graph=True)
normal = np.random.default_rng(0).standard_normal
MATRICES = [(normal((3, 4)),), (np.asfortranarray(normal((3, 4))),), (normal((5, 2)),)]


@like_numpy(*MATRICES[:2])
def test_reshape_is_a_view_exactly_where_numpy_makes_one(a):
    a.reshape(-1)[0] = 1
    a.T.reshape(-1)[1] = 2
    a[:, ::2].reshape(-1)[2] = 3
    a[:, ::2].ravel()[3] = 4
    doubled = a * 2
    doubled.reshape(-1)[4] = 5
    return doubled


@like_numpy(*MATRICES[:1])
def test_what_was_read_before_a_write_stays(a):
    before = a.T.copy(), a.copy(), a[0, 0], float(a[0, 1]), [row.copy() for row in a]
    a[0] = 0
    return before


@like_numpy(*MATRICES)
def test_overlapping_assignment(a):
    a[1:] += a[:-1]
    a[:, ::-1] = a
    a[0], a[1] = a[1], a[0]  # The second row is a view of the first's new elements.
    np.subtract(a, a[0], out=a)


@like_numpy((normal(6), 30), (normal(9), 11), (normal(4), 0), (normal(4), 3))
def test_buffers_that_are_swapped(u, steps):
    old, new = u.copy(), np.zeros_like(u)
    for _ in range(steps):
        new[1:-1] = 0.5 * (old[2:] + old[:-2])
        old, new = new, old
    return old, new


@like_numpy((normal(6), normal(6), np.array([7])), (normal(6), normal(6), np.array([4])))
def test_arguments_that_are_swapped(old, new, steps):
    for _ in range(steps[0]):
        new[1:-1] += 0.5 * (old[2:] - old[:-2])
        old, new = new, old
    return old


@like_numpy((normal((4, 3)),), (normal((4, 3)),), (-np.ones((4, 3)),))
def test_a_view_that_the_data_chooses(a):
    best = a[0]
    for row in a:
        if row.sum() > best.sum():
            best = row
    chosen = best if best[0] > 0 else a[:3, 1]
    chosen *= 10
    return best, chosen


@like_numpy((normal(12),), (normal(0),), (normal(30),))
def test_lists_that_a_loop_fills(x):
    kept, rows = [0.5], [np.zeros(2)]
    for value in x:
        if value > 0:
            kept.append(value * 2)
            rows.append(np.array([value, 1]))
    return np.array(kept), np.stack(rows, 1), np.concatenate(rows), np.vstack(rows), np.mean(kept), rows


@like_numpy((np.int32([2**31 - 1, 5]), np.array(False)), (np.int32([2**31 - 1, 5]), np.array(True)))
def test_a_python_integer_keeps_its_range_beside_a_narrow_one(x, flag):
    n = x[1] if flag else 2**31 - 1
    return n + 1, n * x[1:].astype(np.float32)


@like_numpy((normal(3), np.float32(2)), (normal(3), np.float32(3)), (normal(3), np.float32(4)), (normal(3), 4.0))
def test_scalars_as_arguments(x, scale):
    scale += 1
    return x * scale, scale, type(scale) is float, np.isscalar(scale), isinstance(x[0], float)


@like_numpy(*[(np.array([1.0, top]), np.float32([1, 2])) for top in (2.0, 9.0)])
def test_a_number_that_stays_pythons_on_some_path(x, narrow):
    last, total, found = 0, 0.0, False
    for value in x:
        if value > 5:
            last, total, found = value, total + value, value > 6
    return last, last + 1, narrow * last, narrow * (total / 2), np.array([last]), found + found, x[: int(last > 0)]


@like_numpy((normal((9, 9)) ** 2,), (normal((12, 12)) ** 2,))
def test_shortest_paths(graph):
    distance, done = np.full(len(graph), np.inf), np.zeros(len(graph), bool)
    distance[0] = 0
    while True:
        nearest, best = None, float("inf")
        for node in range(len(graph)):
            if not done[node] and distance[node] < best:
                nearest, best = node, distance[node]
        if nearest is None:
            return distance
        done[nearest] = True
        distance = np.minimum(distance, distance[nearest] + graph[nearest])


@like_numpy((normal(40),))
def test_tables_in_python_lists(x):
    longest, squares, total = [1] * len(x), [i * i for i in range(len(x))], 0.0
    for i, j in itertools.product(range(len(x)), range(0, len(x), 2)):
        if j < i and x[j] < x[i]:
            longest[i] = max(longest[i], longest[j] + 1)
            total += squares[j] * x[i]
    return longest, float(total)


@like_numpy(*MATRICES[:2])
def test_writes_through_flat(a):
    a.flat[::5] += 1
    a.T.flat[1], a.flat[8:] = 7, [1, 2]


Pair = collections.namedtuple("Pair", "first second")


@like_numpy(*[(Pair(normal(2), (normal(2), float(i))), {"w": [normal(2)]}) for i in range(4)])
def test_arrays_in_containers(pair, table):
    pair.first[0] = pair.second[0][1] * pair.second[1]
    table["w"][0] += pair.first
    table["new"] = pair.first * 2
    return pair


@pytest.mark.parametrize("seed", [*range(10), 1287, 1366])
def test_generated_programs(seed):
    verdict = numpy_programs.check(numpy_programs.program_from(seed), "native" if seed < 2 else "numpy")
    assert verdict.kind != "different", verdict.detail


def test_new_elements_need_no_new_program():
    weights = normal(3)

    def weigh(x):
        weights[0] += 1
        return x @ weights

    converted = strict(weigh)
    for x in normal((3, 3)):
        found = converted(x)
        assert_same(found, x @ weights)
    assert converted.get_traced_count() == 1


def test_results_share_memory_as_they_do_in_numpy(executor):
    def parts(a):
        local = a + 0
        return a, a[1:, ::-1].T, local[0], local[:, 1], a.copy(), a.copy(), np.arange(3), np.diagonal(a), a.T * 2

    def facts(function):
        a = np.ones((3, 4))
        arrays = [*function(a), *function(a), a]
        return (
            arrays[0] is a,
            [[np.shares_memory(x, y) for y in arrays] for x in arrays],
            [(x.flags.writeable, x.strides) for x in arrays],
        )

    assert facts(strict(parts)) == facts(parts)


def double_into(source, target):
    target[:] = 2 * source


def test_strided_arguments_are_written_through():
    base = np.arange(12.0)
    strict(double_into)(base[::2], base[::-2])
    assert base.tolist() == [0, 20, 2, 16, 4, 12, 6, 8, 8, 4, 10, 0]


def test_one_array_under_two_names():
    x, y, converted = np.ones(3), np.zeros(3), strict(double_into)
    converted(x, y), converted(x, x), converted(x, y)
    assert (x.tolist(), y.tolist()) == ([2] * 3, [4] * 3)


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a[:4], a[2:6]),
        lambda a: (a[::-1], a),
        lambda a: (a.reshape(4, 6)[1:, ::-2], a.reshape(4, 6)[:-1, 1:4]),
        lambda a: (a.reshape(2, 3, 4).T[:3], a.reshape(2, 3, 4).T[1:]),
        lambda a: (a[5:6, None], a[5:6].reshape(1, 1)),
    ],
)
def test_overlapping_arguments(views):
    def shift(source, target):
        target += source
        source[0] = target[-1] * 2
        return target

    ours, theirs, converted = np.arange(24.0), np.arange(24.0), strict(shift, backend="numpy")
    for _ in range(2):
        assert converted(*(given := views(ours))) is given[1]
        shift(*views(theirs))
    assert_same(ours, theirs)
    assert converted.get_traced_count() == 1


def test_an_object_that_keeps_a_view_of_its_array(executor):
    class Grid:
        def __init__(self):
            self.whole = np.arange(30.0).reshape(5, 6) ** 2
            self.inner = self.whole[1:-1, 1:-1]

        def smooth(self):
            while self.inner.max() > 700 or self.inner.min() < 60:
                self.inner += 0.1 * (self.whole[2:, 1:-1] - self.inner)

    ours, theirs = Grid(), Grid()
    inner = ours.inner
    strict(Grid.smooth)(ours), theirs.smooth()
    assert ours.inner is inner
    assert_same(ours.whole, theirs.whole)


def test_the_state_of_numpys_objects_is_followed():
    line, weights = np.poly1d([1.0, 2.0]), np.ones(2)
    product = weights.dot
    converted = strict(lambda x: line(2.0) * product(x))
    for slope in (1, 5):
        line.coeffs[0] = weights[0] = slope
        assert converted(np.ones(2)) == (2 * slope + 2) * (slope + 1)


def test_python_takes_back_a_number_that_a_program_cannot_handle():
    converted, differentiated = strict(lambda x, n: x * 10**-n), ds.value_and_grad(lambda x, n: x * 10**-n)
    for n in range(1, 6):
        assert_same([converted(np.ones(1), n), differentiated(2.0, n)[1]], [np.array([10.0**-n]), 10.0**-n])


def test_a_read_only_argument_raises_numpys_error():
    frozen, converted = np.ones(3), ds.to_static(double_into)
    converted(np.ones(3), np.ones(3))
    frozen.flags.writeable = False
    with pytest.warns(UserWarning, match="read-only"), pytest.raises(ValueError, match="read-only"):
        converted(np.ones(3), frozen)
    converted(frozen, target := np.ones(3))
    assert target.tolist() == [2] * 3


def eliminate(a, reach):
    for i in range(len(a)):
        for j in range(i + reach[0]):
            a[i][j] -= a[j, j] * a[i, j]


def test_scalar_loops_stay_rolled():
    def op_count(n):
        converted = agrees(eliminate, (normal((n, n)), np.array([0])), backend="numpy")
        operations = list(converted.main_program.body.walk())
        assert any(each.op is FOR and any(inner.op is FOR for inner in each.blocks[0].ops) for each in operations)
        return len(operations)

    assert op_count(12) == op_count(24)


def test_a_bad_index_raises_after_the_writes_before_it(executor):
    ours, theirs = np.full((12, 12), 0.5), np.full((12, 12), 0.5)
    for function, a in ((strict(eliminate), ours), (eliminate, theirs)):
        with pytest.raises(IndexError, match="index 12 is out of"):
            function(a, np.array([3]))
    assert_same(ours, theirs)


def test_a_singular_matrix_raises_numpys_error():
    with pytest.raises(np.linalg.LinAlgError):
        strict(lambda a: np.linalg.inv(a))(np.ones((2, 2)))


def test_a_huge_uint64_becomes_a_python_int_in_numpy():
    with pytest.warns(UserWarning, match="ran in NumPy"):
        assert strict(lambda x: int(x[0]))(np.array([2**63, 3], np.uint64)) == 2**63


@pytest.mark.filterwarnings("error::UserWarning", "ignore::RuntimeWarning")
def test_a_huge_uint64_is_compared_and_divided_by_the_program():
    def function(x, y):
        orders = x > 5, x <= y, x == y.astype(np.int64), y.astype(np.int64) < x
        return *orders, *divmod(x, y), x % y, x // 7, np.minimum(x, y), x.max(), y.min(0)

    values = np.array([0, 1, 2, 7, 2**62, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1], np.uint64)
    x, y = np.meshgrid(values, values)
    for found, expected in zip(strict(function)(x, y), function(x, y), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def raising_on_overflow(x):
    with np.errstate(over="raise"):
        return np.exp(x)


@pytest.mark.parametrize(
    ("function", "argument", "name"),
    [
        (lambda x: np.trim_zeros(x), normal(4), "numpy.trim_zeros"),
        (lambda x: np.pad(x, 1, "mean"), normal(4), "'mean'"),
        (lambda x: np.unique(x, axis=0), np.eye(2), "`axis`"),
        (lambda x: x.tobytes(), normal(2), "ndarray.tobytes"),
        (lambda x: x.max(), np.array([1j, 2]), "complex numbers"),
        (lambda x: x + x, np.array([1, 2], object), "object"),
        (lambda x: x == "a", np.array(["a"]), "str"),
        (lambda x: x + 1, np.ones(2, ">f8"), ">f8"),
        (lambda x: (x * x).sum(), np.ma.array([1.0, 2.0], mask=[0, 1]), "MaskedArray"),
        (raising_on_overflow, normal(2), "errstate"),
    ],
)
def test_what_is_unsupported_is_refused_by_name_and_still_runs(function, argument, name):
    with pytest.raises(ds.ConversionError, match=name) as caught:
        strict(function)(argument)
    assert caught.value.at.file == __file__
    with warnings.catch_warnings(action="ignore"):
        assert_same(ds.to_static(function)(argument), function(argument))


def test_an_outer_errstate_is_obeyed():
    converted = ds.to_static(lambda x: 1 / x)
    converted(np.ones(1))
    with np.errstate(divide="raise"), pytest.warns(UserWarning, match="errstate"), pytest.raises(FloatingPointError):
        converted(np.zeros(1))


def test_among_tensors_arrays_are_constants():
    converted = strict(lambda a, x: ds.to_tensor(np.fft.rfft(a).real) * x + (a * 2).sum())
    for a in normal((2, 2)):
        expected = np.fft.rfft(a).real * 3 + (a * 2).sum()
        np.testing.assert_allclose(converted(a, ds.to_tensor(3.0, "float64")).numpy(), expected)
    late = strict(lambda a: ds.to_tensor(np.fft.rfft(a).real))
    np.testing.assert_allclose(late(a).numpy(), np.fft.rfft(a).real)


def test_printing_shows_numpys_text(capsys):
    def show(x):
        x[0] = 7
        print(x, x[0], repr(x[1]), f"{x.sum():.1f}", [x])
        x[0] = 8

    show(np.arange(3.0))
    expected = capsys.readouterr().out
    strict(show)(np.arange(3.0))
    assert capsys.readouterr().out == expected


def test_index_arrays_that_do_not_broadcast_are_an_index_error(executor):
    def write(a, rows, columns):
        a[0, 0] += 1
        try:
            a[rows, columns] += 2
        except IndexError:
            a[1, 1] = -1

    converted = ds.to_static(write, full_graph=True)
    for counts in [(2, 2), (3, 3), (4, 4), (3, 2), (1, 3), (3, 1), (0, 1), (0, 2)]:
        found, expected, indices = np.zeros((4, 4)), np.zeros((4, 4)), [*map(np.arange, counts)]
        converted(found, *indices), write(expected, *indices)
        assert_same(found, expected)


def test_a_mask_that_the_assignment_itself_changes_is_left_to_numpy():
    def clear(mask):
        mask[::-1][mask] = False
        return mask

    given = np.array([True, False, False, True])
    with pytest.warns(UserWarning, match="another view of the same array"):
        assert_same(ds.to_static(clear)(given.copy()), clear(given.copy()))
