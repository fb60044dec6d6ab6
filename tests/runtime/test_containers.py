"""Queues, heaps, sorted lists and tables whose contents only the program knows, against Python's own."""

import bisect
import collections
import contextlib
import dataclasses
import heapq
import math
from collections import deque

import numpy as np
import pytest

import dy2static as ds
from support.eager import converts, outcome, strict

# Or a fault could hide behind a call that is made again in Python.
pytestmark = pytest.mark.filterwarnings("error")


def exactly(value):
    """With the type of every number."""
    if isinstance(value, (list, tuple, deque)):
        return type(value), getattr(value, "maxlen", None), [exactly(each) for each in value]
    if isinstance(value, Exception):
        return type(value)
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else (type(value), value)


def operations(seed, count=90):
    """Codes, and values with many ties. Some runs mostly add, and some mostly take."""
    rng = np.random.default_rng(seed)
    codes = rng.choice(12, count, p=rng.dirichlet(np.ones(12)))
    return codes, rng.integers(0, 12, count) / 2


def queue_of(maxlen):
    def queue(codes, values):
        q, seen = deque([1.5], maxlen), []
        for code, element in zip(codes, values, strict=True):
            value = float(element)
            if code < 3:
                q.append(value)
            elif code < 6:
                q.appendleft(value)
            elif not q:
                seen.append(-1.0)
            elif code == 6:
                seen.append(q.pop())
            elif code < 9:
                seen.append(q.popleft())
            elif code == 9:
                q[int(value) % len(q)] = q[0] + q[-1]
            elif code == 10:
                q.rotate(int(value) - 2)
            else:
                seen.append(sum(q) + len(q) + q.count(value))
        return q, seen, list(reversed(q)), list(q)

    return queue


def edited_list(codes, values):
    items, seen = [], []
    for code, element in zip(codes, values, strict=True):
        value = int(element)
        if code < 2:
            items.append(value)
        elif code < 4:
            items.insert(value - 2, value)
        elif code == 4:
            items.insert(0, value)
        elif value not in items:
            seen.append(-1)
        elif code < 7:
            seen.append(items.pop(0))
        elif code == 7:
            seen.append(items.pop(value % len(items)))
        elif code == 8:
            items.remove(value)
        elif code == 9:
            del items[-1]
        else:
            seen.append(items.index(value) * 100 + items.count(value))
    return items, seen, items[1::2]


def heap_with_ties(codes, values):
    """The zeros differ only in sign, so the layout shows which went where."""
    heap, seen = [], []
    for code, element in zip(codes, values, strict=True):
        entry = (int(element), 0.0 if code % 2 else -0.0)
        if code < 7 or not heap:
            heapq.heappush(heap, entry)
        elif code < 10:
            seen.append(heapq.heappop(heap))
        else:
            seen.append(heapq.heappushpop(heap, entry))
    return [(a, math.copysign(1, b)) for a, b in heap + seen]


def heapified(codes, values):
    heap = [(value, i) for i, value in enumerate(values)]
    heapq.heapify(heap)
    return heapq.heapreplace(heap, (values[0], -1)), heap


def smallest_and_sorted(codes, values):
    pairs = [(int(value), i) for i, value in enumerate(values)]
    return heapq.nsmallest(3, values), sorted(pairs, key=lambda pair: pair[0], reverse=True)


def kept_in_order(codes, values):
    items, seen = [], []
    for value in values:
        bisect.insort(items, value)
        seen.append((bisect.bisect_left(items, value), bisect.bisect([1, 2.5, 4], value)))
    return items, seen


def event_queue(codes, values):
    events, waiting, log = [(0.0, 0, "arrive")], deque(), []
    while events:
        now, i, kind = heapq.heappop(events)
        if kind == "arrive":
            waiting.append(now)
            if i + 1 < len(values):
                heapq.heappush(events, (now + values[i], i + 1, "arrive"))
            heapq.heappush(events, (now + codes[i], i, "leave"))
        else:
            log.append(now - waiting.popleft())
    return log


def moving_window(codes, values):
    window, peaks, out = deque(maxlen=5), deque(), []
    for i, value in enumerate(values):
        window.append(value)
        while peaks and values[peaks[-1]] <= value:
            peaks.pop()
        peaks.append(i)
        if peaks[0] <= i - 5:
            peaks.popleft()
        out.append((max(window), values[peaks[0]], np.stack(window).mean()))
    return out


def shortest_paths(codes, values):
    edges = [[] for _ in range(20)]
    for i in range(len(codes)):
        edges[i % 20].append((int(codes[i] + i) % 20, float(values[i])))
    distances, heap = [math.inf] * 20, [(0, 0)]
    distances[0] = 0
    while heap:
        distance, node = heapq.heappop(heap)
        if distance > distances[node]:
            continue
        for other, weight in edges[node]:
            if distance + weight < distances[other]:
                distances[other] = distance + weight
                heapq.heappush(heap, (distance + weight, other))
    return distances, edges


def breadth_first(codes, values):
    walls = values.reshape(9, 10) > 4
    steps = [[-1] * 10 for _ in range(9)]
    steps[0][0] = 0
    queue = deque([(0, 0)])
    while queue:
        r, c = queue.popleft()
        for i, j in ((r + 1, c), (r, c + 1), (r - 1, c), (r, c - 1)):
            if 0 <= i < 9 and 0 <= j < 10 and not walls[i, j] and steps[i][j] < 0:
                steps[i][j] = steps[r][c] + 1
                queue.append((i, j))
    return steps


def edit_distance(codes, values):
    a, b = codes[:20], codes[20:45]
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(len(a) + 1):
        row = table[i]
        for j in range(len(b) + 1):
            if i == 0 or j == 0:
                row[j] = i + j
            else:
                row[j] = min(table[i - 1][j] + 1, row[j - 1] + 1, table[i - 1][j - 1] + int(a[i - 1] != b[j - 1]))
    return table[-1][-1], table[-1], [sum(row) for row in table], np.array(table)


def growing_table(codes, values):
    table = [[1]]
    for i in range(1, 15):
        table.append([1] * (i + 1))
        for j in range(1, i):
            table[i][j] += table[i - 1][j - 1] + table[i - 1][j] * int(codes[j] % 2)
    return table


def relaxed_grid(codes, values):
    grid = [[float(i * j) for j in range(10)] for i in range(10)]
    for step in range(12):
        following = [row[:] for row in grid]
        for i in range(1, 9):
            following[i][step % 10] = (grid[i - 1][i] + grid[i + 1][i]) * float(values[step])
        grid = following
    return grid


@dataclasses.dataclass(order=True)
class Job:
    due: float
    number: int = dataclasses.field(compare=False)


def jobs_by_due_date(codes, values):
    heap, groups = [], collections.defaultdict(list)
    for number, value in enumerate(values):
        heapq.heappush(heap, Job(value, number))
    while heap:
        job = heapq.heappop(heap)
        groups["late" if codes[job.number] > 5 else "soon"].append(job.number)
    return list(groups.items())


def eliminated(codes, values):
    n = 9
    a = [[float(values[i * n + j]) + 0.25 * (i == j) for j in range(n)] for i in range(n)]
    for k in range(n):
        pivot = max(range(k, n), key=lambda i: abs(a[i][k]))
        a[k], a[pivot] = a[pivot], a[k]
        for i in range(k + 1, n):
            factor = a[i][k] / a[k][k]
            for j in range(k, n):
                a[i][j] -= factor * a[k][j]
    return a


def cube(codes, values):
    counts = [[[0] * 4 for _ in range(5)] for _ in range(6)]
    for code, value in zip(codes, values, strict=True):
        counts[int(value)][code % 5][code % 4] += 1
    return counts


def one_row_many_times(codes, values):
    table = [[0] * 12] * 20
    for code in codes:
        table[code][code] += 1
    return table


def zipped_with_lists(codes, values):
    weights, total = [(i % 3, i / 7) for i in range(90)], 0.0
    for i, (value, (a, b), nothing) in enumerate(zip(values, weights, [None] * 90, strict=True)):
        total = total * 0.5 + value * a + b * i + (nothing is None)
    return total


NAMES = [f"name {i % 15}" for i in range(24)]
GRID = [[i * j if j % 2 else i / 4 for j in range(12)] for i in range(24)]


def constants_by_position(codes, values):
    return NAMES[codes[0] * 2], GRID[codes[1]][codes[2]], GRID[-codes[3]]


PROGRAMS = [
    *(pytest.param(queue_of(maxlen), id=f"queue_of_{maxlen}") for maxlen in (None, 1, 4)),
    edited_list,
    heap_with_ties,
    heapified,
    smallest_and_sorted,
    kept_in_order,
    event_queue,
    moving_window,
    shortest_paths,
    breadth_first,
    edit_distance,
    growing_table,
    relaxed_grid,
    jobs_by_due_date,
    eliminated,
    cube,
    one_row_many_times,
    zipped_with_lists,
    constants_by_position,
]


@pytest.mark.parametrize("function", PROGRAMS)
def test_random_operations(function):
    converted = strict(function)
    for seed in range(5):
        assert exactly(converted(*operations(seed))) == exactly(function(*operations(seed)))
    assert converted.get_traced_count() == 1


@pytest.mark.parametrize("function", [queue_of(None), shortest_paths, edit_distance])
def test_long_runs_in_c(function):
    converted = ds.to_static(function, full_graph=True)
    for seed in range(20):
        assert exactly(converted(*operations(seed, 1000))) == exactly(function(*operations(seed, 1000)))


def same_on(function, *calls, traces=None):
    """Each call makes its arguments anew, and they must end up alike too."""
    converted = strict(function)
    for make in calls:
        given, expected = make(), make()
        assert exactly(outcome(converted, *given)) == exactly(outcome(function, *expected))
        assert exactly(given) == exactly(expected)
    assert traces in (None, converted.get_traced_count())
    return converted


def has_loop(converted):
    return any(each.op.loops for each in converted.main_program.body.walk())


# Loops over Python's numbers


def test_long_loop_keeps_pythons_arithmetic():
    def f(x):
        state, total = 1, 0
        for i in range(3000):
            state = (state * 1103515245 + 12345) % 2**31
            total += state // -7 if i % 3 else state / 8
        while state > 1:
            state -= 400_000
        return state, total

    assert has_loop(same_on(f, lambda: [np.ones(1)]))


def test_integers_beyond_64_bits_stay_pythons():
    def f(x):
        a, b = 0, 1
        for _ in range(3000):
            a, b = b, a + b
        return a % 1000 + x

    same_on(f, lambda: [np.ones(1)])


@pytest.mark.parametrize("count", [50, 2500])
def test_result_of_a_loop_is_a_key_and_an_axis(count):
    def f(x):
        total = 0
        for i in range(count):
            total += i % 5
        return list({f"k{total}": 1}), x.sum(axis=total % 2)

    same_on(f, lambda: [np.ones((2, 3))])


def test_knapsack_on_plain_lists():
    def f(weights, capacity):
        best = [[0] * (capacity + 1) for _ in range(len(weights) + 1)]
        for i, weight in enumerate(weights, 1):
            for c in range(capacity + 1):
                best[i][c] = best[i - 1][c]
                if weight <= c:
                    best[i][c] = max(best[i][c], best[i - 1][c - weight] + weight % 7)
        return best

    assert has_loop(same_on(f, *(lambda n=n: [[3 + i * n % 11 for i in range(20)], 140] for n in (3, 5)), traces=1))


# Lists from outside


def numbers(seed, count=40):
    return np.random.default_rng(seed).normal(size=count).round(1).tolist()


def grid(seed, count=6):
    return np.random.default_rng(seed).integers(0, 9, (count, 7)).tolist()


def test_new_numbers_need_no_new_trace():
    def f(x, items, pairs):
        return sum(a * b for a, b in pairs) + max(items), np.array(items) * x, items[3:5], sorted(items), len(items)

    def make(seed, count=40):
        return lambda: [np.ones(1), numbers(seed, count), [(i, each) for i, each in enumerate(numbers(-~seed))]]

    same_on(f, *map(make, range(4)), traces=1)
    same_on(f, make(0), make(1, 30), make(2, 50), make(3, 21), traces=2)


def test_inputs_keep_the_kind_of_each_number():
    same_on(lambda items: [each * 2 for each in items], lambda: [[1.5] * 30], lambda: [[1, 2.5, True] * 10])
    same_on(lambda items: items[-1] + 1, lambda: [[1] * 30], lambda: [[2**70] * 30], lambda: [[1] * 29 + ["a"]])


def test_input_that_python_needs_stays_constant():
    same_on(lambda x, axes: x.sum(axis=axes[-1]), *(lambda n=n: [np.ones((2, 3)), [n] * 30] for n in (0, 1)))


def smoothed(items):
    for i in range(1, len(items)):
        items[i] += items[i - 1]
    items.append(items.pop(0))


def accumulated(table):
    for i in range(1, len(table)):
        for j in range(len(table[i])):
            table[i][j] += table[i - 1][j]


def test_inputs_are_written_in_place():
    same_on(smoothed, *(lambda seed=seed: [numbers(seed)] for seed in range(3)), traces=1)
    converted = same_on(accumulated, *(lambda seed=seed: [grid(seed)] for seed in range(3)), traces=1)
    table = grid(0)
    held = list(table)
    converted(table)
    assert all(a is b for a, b in zip(table, held, strict=True))


def test_rows_from_outside_keep_their_identity():
    same_on(accumulated, lambda: [grid(0)], lambda: [grid(1)[:2] * 3])

    def write_then_read(table, row):
        row[0] = 50
        return table[2][0]

    same_on(write_then_read, lambda: [grid(0), [1] * 7], lambda: [table := grid(1), table[2]])
    table = grid(0)
    assert strict(lambda table, x: table[x[0]])(table, np.array([4])) is table[4]
    assert strict(lambda table: table[1:])(table)[0] is table[1]
    same_on(lambda table: table.reverse(), lambda: [grid(0)])


@pytest.mark.parametrize("count", [6, 20])
def test_rows_from_outside_are_moved_and_not_copied(count):
    def f(table, x):
        table[0], table[x[0]] = table[x[0]], table[0]

    table = grid(0, count)
    held = list(table)
    with contextlib.suppress(ds.ConversionError):
        strict(f)(table, np.array([4]))
        f(held, [4])
    assert all(a is b for a, b in zip(table, held, strict=True))


# What is left to Python, and errors


def test_nan_is_found_by_identity():
    def f(x):
        items = [each for each in x if not each < 0]
        return items[0] in items, items.count(items[0]), str(sorted(items))

    same_on(f, lambda: [np.array([1.0, 3, 2])])
    x = np.array([np.nan, 3, np.nan, 2])
    with pytest.warns(UserWarning, match="NaN"):
        assert strict(f)(x) == f(x)


@pytest.mark.parametrize(
    "use",
    [
        lambda items: deque(items).popleft(),
        lambda items: heapq.heappop(items),
        lambda items: items.index(1),
        lambda items: items.remove(1),
        lambda items: deque(items)[0],
    ],
)
def test_errors_reach_handlers(use):
    def f(x):
        try:
            return use([each for each in x if each > 0])
        except (IndexError, ValueError) as error:
            return type(error).__name__

    same_on(f, lambda: [np.array([-1, 1])], lambda: [np.array([-1, -1])])


def test_write_to_a_row_that_may_be_there_twice_is_refused():
    def f(x):
        table = [[0.0] * 20 for _ in range(20)]
        for i in range(1, 20):
            if x[i] > 0:
                table[i] = table[i - 1]
            table[i][0] += 1
        return table[0][0]

    with pytest.raises(ds.ConversionError):
        strict(f)(np.ones(20))


def test_deque_from_outside():
    def f(queue, x):
        for each in x:
            if each > 0:
                queue.append(int(each))
        return queue.popleft()

    same_on(f, *(lambda n=n: [deque([1, 2], 3), np.arange(n - 20, n)] for n in (0, 2, 9)))


def test_deque_changed_in_a_loop_over_it_is_refused():
    def f(x):
        queue = deque(each for each in x if each > 0)
        for each in queue:
            queue.append(each)

    with pytest.raises(RuntimeError, match="mutated"):
        f(np.ones(3))
    with pytest.raises((ds.ConversionError, RuntimeError), match="deque"):
        strict(f)(np.ones(3))


# Dicts


def edited_dict(codes, values):
    entries, seen = {"a": 0.5}, []
    for code, value in zip(codes, values, strict=True):
        key = "a" if value < 2 else "b" if value < 4 else "c"
        if code < 4:
            entries[key] = entries.get(key, 0) + float(value)
        elif code < 7:
            seen.append(entries.pop(key, None))
        elif code == 7:
            seen.append(entries.setdefault(key, 1.5))
        elif code == 8 and key in entries:
            del entries[key]
        else:
            seen.append(len(entries) + sum(entries.values()))
    return seen, list(entries), list(entries.items()), entries


def test_random_operations_on_a_dict():
    converted = strict(edited_dict)
    for seed in range(12):
        found, expected = converted(*operations(seed, 30)), edited_dict(*operations(seed, 30))
        assert exactly(found[:3]) == exactly(expected[:3])
        assert list(found[3].items()) == list(expected[3].items())


@converts
def test_optional_losses(x):
    terms = {"fit": x.mean()}
    names = terms.keys()
    for i in range(3):
        if x[i] > 0.3:
            terms[f"excess {i}"] = x[i] * x[i]
    terms["last"] = x.sum()
    if x[0] < 1:
        terms["excess 0"] = x.max()
    weighed = {name: term * len(name) for name, term in terms.items()}
    return terms, sum(weighed.values()), list(names), len(names), "excess 1" in terms, dict(terms), bool(terms)


@converts
def test_missing_key(x):
    terms = {}
    if x[0] > 0.5:
        terms["a"] = x * 2
    else:
        terms["b"] = x * 3
    print(terms, f"{len(terms)}")
    try:
        return terms["a"]
    except KeyError:
        return terms.copy()


# Gradients


@converts
def test_gradient_through_a_queue_and_a_heap(x):
    queue, heap, total = deque([x[0]]), [], 0
    for i in range(int(abs(x.sum())) + 5):
        queue.appendleft(x[i % 3] * (i + 1))
        queue.append(x[i % 2] ** 2)
        heapq.heappush(heap, (queue.popleft() + i / 100, i))
        if x[i % 3] > 0.3:
            total = total * 0.5 + queue.pop() * heapq.heappop(heap)[0]
    return total + heap[0][0] if heap else total


def test_gradient_through_a_table():
    def warp(x):
        cost = [[math.inf] * 13 for _ in range(13)]
        cost[0][0] = 0.0
        for i in range(1, 13):
            for j in range(1, 13):
                cost[i][j] = (x[i - 1] - np.sin(j)) ** 2 + min(cost[i - 1][j], cost[i][j - 1], cost[i - 1][j - 1])
        return cost[12][12]

    x = np.random.default_rng(0).normal(size=12)
    slopes = [(warp(x + step) - warp(x - step)) / 2e-6 for step in np.eye(12) * 1e-6]
    np.testing.assert_allclose(ds.value_and_grad(strict(warp))(x)[1], slopes, rtol=1e-5)


def test_choice_among_unlike_experts():
    nn = ds.nn
    experts = nn.LayerList([nn.Sequential(nn.Linear(3, n), nn.Tanh(), nn.Linear(n, 3)) for n in range(1, 13)])

    def f(x):
        expert = None
        for each in x:
            if each > 0:
                expert = experts[int(each)]
                x = expert(x)
        return (x * (1 if expert is None else expert[0].bias.shape[0])).sum()

    for values in ([2.0, -1.0, 11.0], [-1.0, -1.0, -1.0]):
        results = []
        for function in (f, strict(f)):
            experts.clear_gradients()
            x = ds.to_tensor(values, stop_gradient=False)
            function(x).backward()
            used = [each.grad.numpy().ravel() for each in experts.parameters() if each.grad is not None]
            results.append(np.concatenate([x.grad.numpy(), *used]))
        np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-6)
