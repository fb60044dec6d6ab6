"""What leaves a converted function is one object, or shares memory, just where it does in eager mode."""

import dataclasses
import itertools

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.structures import flattened


def view_of_the_argument(x, n):
    return x[1] if n > 1 else x[0] * 2


def either_view(x, n):
    return x[0] if n > 1 else x.T[1]


def another_result(x, n):
    y = x + 1
    return y, (y if n > 1 else y * 2)


def view_of_another_result(x, n):
    y = x + 1
    return (y[0] if n > 1 else y[1] * 2), y


def view_before_its_root(x, n):
    y = x + n
    return y[0], y


def views_without_their_root(x, n):
    y = x + n
    return y[:2], y[1:], y.reshape([9])


def best_so_far(x, n):
    best, i = x * 0, n * 0
    while i < 3:
        x = x + 1
        if i == n:
            best = x
        i = i + 1
    return x, best


def chosen_row(x, n):
    row, i = x[0] * 0, n * 0
    while i < n:
        row = x[i]
        i = i + 1
    return row


def shrinking(x, n):
    i = n * 0
    while i < n:
        x = x[1:]
        i = i + 1
    return x


def history(x, n):
    states, i = [x], n * 0
    while i < 4:
        if i != n:
            x = x * 2
        states.append(x)
        i = i + 1
    return x, states


def appended_twice(x, n):
    found, i = [], n * 0
    while i < n:
        y = x + i
        found += [y, y]
        i = i + 1
    return found


def views_from_a_loop(x, n):
    top, left, tops, i = x[0], x[:, 0], [], n * 0
    while i < n:
        y = (x + i).T
        top, left = y[0], y[:, 0]
        tops.append(top)
        i = i + 1
    return top, left, tops


def nested_loops(x, n):
    last = kept = x * 1
    i = n * 0
    while i < 2:
        j = n * 0
        while j < 2:
            last = last + 1
            if 2 * i + j == n:
                kept = last
            j = j + 1
        i = i + 1
    return last, kept


def copies_stay_apart(x, n):
    y = x + 1
    return y, (y[[0, 1, 2]] if n > 1 else y + 0), (y * 1 if n > 2 else y)


FUNCTIONS = [
    *(view_of_the_argument, either_view, another_result, view_of_another_result, view_before_its_root),
    *(views_without_their_root, best_so_far, chosen_row, shrinking, history, appended_twice, views_from_a_loop),
    *(nested_loops, copies_stay_apart),
]


def after_each_write(function, make, n):
    x = make(np.arange(9.0).reshape(3, 3))
    boxes = [x, *flattened(function(x, make(np.array(n))))]
    seen = [[each.tolist() for each in boxes]]
    for mark, box in enumerate(boxes):
        box[...] = -1.0 - mark
        seen.append([each.tolist() for each in boxes])
    return seen


@pytest.mark.parametrize("make", [np.array, ds.to_tensor], ids=["arrays", "tensors"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_write_to_a_result_reaches_what_it_would(function, make):
    converted = ds.to_static(function, full_graph=True)
    for n in range(4):
        assert after_each_write(converted, make, n) == after_each_write(function, make, n)


@pytest.mark.parametrize("function", [another_result, best_so_far, history, appended_twice, nested_loops])
def test_results_are_the_same_objects(function):
    for n in range(4):
        given = ds.ones([3, 3]), ds.to_tensor(n)
        found, expected = (flattened(each(*given)) for each in (ds.to_static(function, full_graph=True), function))
        same = [[a is b for a, b in itertools.combinations([given[0], *each], 2)] for each in (found, expected)]
        assert same[0] == same[1]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_gradients_pass_through_shared_results(function):
    def gradient(run, n):
        x = ds.to_tensor(np.arange(9.0).reshape(3, 3), stop_gradient=False)
        results = flattened(run(x, ds.to_tensor(n)))
        sum(((each * each).sum() * (i + 1) for i, each in enumerate(results)), x.sum()).backward()
        return x.grad.tolist()

    converted = ds.to_static(function, full_graph=True)
    for n in range(4):
        assert gradient(converted, n) == gradient(function, n)


def test_an_array_that_a_host_call_keeps_is_the_result():
    def run(x, kept):
        y = x + 1
        ds.jit.host_call(kept.append, y)
        ds.jit.host_call(kept.append, y)
        ds.jit.host_call(kept.append, y[1:])
        return y

    result = ds.to_static(run, full_graph=True)(np.zeros(3), kept := [])
    assert kept[0] is result and kept[1] is result and np.shares_memory(kept[2], result)


def written_after_it_is_kept(x, keep):
    y = x + 1
    for _ in range(200):
        y += 1
        ds.jit.host_call(keep, y)
    return y


@pytest.mark.filterwarnings("ignore")
def test_a_kept_array_has_the_later_writes():
    result = ds.to_static(written_after_it_is_kept)(np.zeros(3), (kept := []).append)
    assert len(kept) == 200 and all(each is result for each in kept) and result.tolist() == [201] * 3


def test_a_program_brings_a_kept_array_up_to_date_or_stops():
    kept = []
    result = ds.to_static(written_after_it_is_kept, full_graph=True)(
        np.zeros((2, 3), order="F"), lambda y: kept.append(y.T)
    )
    assert len(kept) == 200 and all(np.shares_memory(each, result) for each in kept) and kept[0].max() == 201

    def outdates(x):
        ds.jit.host_call(lambda y: kept.append(y), y := x + 1)
        y += 1
        return y.sum()

    with pytest.raises(ds.ConversionError, match="may keep an array"):
        ds.to_static(outdates, full_graph=True)(np.zeros(3))


@pytest.mark.parametrize("carries", [False, True])
def test_a_handler_writes_to_the_array_of_a_host_call_that_raised(carries):
    def fail(y):
        raise ValueError(y if carries else None)

    def run(x):
        y, z = x * 2, x * 3
        try:
            ds.jit.host_call(lambda y, z: fail(y), y, z)
        except ValueError:
            y[0] = z[1] = 0
        return y, z.sum()

    found, total = ds.to_static(run, full_graph=True)(np.ones(2))
    assert (found.tolist(), total) == ([0, 2], 3)


@pytest.mark.parametrize("prints", [False, True])
def test_the_gradient_of_an_errors_tensor_is_right_or_refused(prints):
    def run(x):
        y = x * 2
        if prints:
            print(end="")
        if y.sum() > 0:
            raise ValueError(y)

    with pytest.raises(ValueError) as caught:
        ds.to_static(run, full_graph=True)(x := ds.to_tensor([1.0], stop_gradient=False))
    loss = (caught.value.args[0] + x).sum()
    if prints:
        with pytest.raises(ds.ConversionError, match="with an error"):
            ds.grad([loss], [x])
    else:
        assert ds.grad([loss], [x])[0].tolist() == [3]


def test_numpy_decides_whether_a_reshaped_result_is_a_view():
    def run(x, n):
        y = x * 2 if n > 2 else x
        return x[:, :n].ravel(), x[:, :n].reshape(-1), np.asfortranarray(x if n > 1 else x.T), y

    for order, n in itertools.product("CF", range(1, 4)):
        x = np.arange(9.0).reshape(3, 3).copy(order)
        found, expected = (each(x, np.array(n)) for each in (ds.to_static(run, full_graph=True), run))
        for a, b in zip(found, expected, strict=True):
            assert (a.tolist(), a.strides, np.shares_memory(a, x)) == (b.tolist(), b.strides, np.shares_memory(b, x))


def test_a_container_that_a_path_leaves_alone_stays_itself():
    def run(state, n):
        if n > 1:
            state["rows"] = [n]
        made, items = {"n": n}, state["items"]
        for _ in range(n):
            items = items + [n]  # noqa: RUF005
        return made, (made if n > 1 else {"n": n + 1}), items

    for n in range(3):
        before = dict(state := {"rows": [ds.to_tensor(7)], "items": [ds.to_tensor(8)]})
        first, second, items = ds.to_static(run, full_graph=True)(state, ds.to_tensor(n))
        assert (state["rows"] is before["rows"], first is second, items is state["items"]) == (n < 2, n > 1, n == 0)


@pytest.mark.filterwarnings("ignore")
def test_a_record_under_two_names_stays_one_or_is_refused():
    def run(n):
        records, latest = [], None
        for i in range(n):
            records.append(latest := {"i": i})
        return records, latest

    records, latest = ds.to_static(run)(ds.to_tensor(3))
    assert records[-1] is latest
    with pytest.raises(ds.ConversionError, match="may be the same as another"):
        ds.to_static(run, full_graph=True)(ds.to_tensor(3))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [np.array, ds.to_tensor], ids=["arrays", "tensors"])
@pytest.mark.parametrize("transform", [ds.vjp, ds.value_and_grad])
def test_a_differentiated_container_keeps_its_objects(transform, make):
    def run(items, n):
        if n > 1:
            items[0], items[2] = items[1], [items[0]]
        items.append(items[1][:1])
        return (items[0] * items[1]).sum()

    before = list(items := [make([1.0, 2.0]), make([3.0, 4.0]), [make([5.0])]])
    transform(run)(items, make(0))
    items[3][0] = 9.0
    assert all(a is b for a, b in zip(items, before, strict=False)) and items[1].tolist() == [9, 4]


def test_an_array_that_is_only_looked_at_may_be_written():
    sums = []
    ds.to_static(written_after_it_is_kept, full_graph=True)(np.zeros(3), lambda y: sums.append(y.sum()))
    assert sums == [3.0 * i for i in range(2, 202)]


@pytest.mark.parametrize("make", [np.array, ds.to_tensor], ids=["arrays", "tensors"])
def test_an_error_carries_the_objects_themselves(make):
    def run(x, log):
        y = x + 1
        log.append(y)
        print(end="")
        if y.sum() > 0:
            raise ValueError(x, y, x[1:])

    with pytest.raises(ValueError) as caught:
        ds.to_static(run, full_graph=True)(x := make([1.0, 2.0]), log := [])
    given, made, view = caught.value.args
    view[0] = 7.0
    assert given is x and made is log[0] and x.tolist() == [1, 7]


@dataclasses.dataclass
class Record:
    w: object


def changes_its_containers(tree):
    tree["w"] = tree["w"] * 2
    tree["list"].append(tree["w"] + 1)
    tree["list"].append(tree.pop("old"))
    tree["record"].w = tree["record"].w[::-1] * 3
    return (tree["w"] ** 2).sum()


def changes_them_in_pieces(tree):
    sorted({str(tree["w"].sum()), ""})
    return changes_its_containers(tree)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [np.array, ds.to_tensor], ids=["arrays", "tensors"])
@pytest.mark.parametrize("function", [changes_its_containers, changes_them_in_pieces])
def test_changes_to_a_differentiated_container_arrive(function, make):
    for _ in range(2):
        old, items, record = make([5.0]), [make([0.5])], Record(make([1.0, 2.0]))
        tree = {"old": old, "w": make([1.0, 2.0]), "list": items, "record": record}
        _, gradient = ds.value_and_grad(function)(tree)
        assert gradient["w"].tolist() == [8, 16] and len(gradient["list"]) == 1
        assert list(tree) == ["w", "list", "record"] and tree["list"] is items and tree["record"] is record
        assert [each.tolist() for each in (tree["w"], *items, record.w)] == [[2, 4], [0.5], [3, 5], [5], [6, 3]]
        assert items[2] is old


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("prints", [False, True])
def test_such_a_change_outlasts_an_error(prints):
    def run(items):
        items.append(items[0] * 2)
        if prints:
            print(end="")
        if items[0].sum() > 0:
            raise KeyError
        return items[0].sum()

    with pytest.raises(KeyError):
        ds.value_and_grad(run)(items := [np.ones(2)])
    assert [each.tolist() for each in items] == [[1, 1], [2, 2]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("through_the_argument", [False, True])
def test_a_changed_container_may_have_no_other_name(through_the_argument):
    shared = {"w": np.ones(2)}

    def run(given):
        (given if through_the_argument else shared)["w"] = np.zeros(2)
        return (given["w"] + shared["w"]).sum()

    with pytest.raises(ds.ConversionError, match="another name"):
        ds.value_and_grad(run)(shared)


@pytest.mark.parametrize(
    "function", [lambda x: np.einsum("ij->ji", x), lambda x: np.lib.stride_tricks.sliding_window_view(x[1], 2)]
)
def test_a_view_that_the_program_copies_still_shares_when_it_leaves(function):
    x = np.arange(6.0).reshape(2, 3)
    found, expected = ds.to_static(function, backend="numpy", full_graph=True)(x), function(x)
    x += 1
    assert found.tolist() == expected.tolist() and found.flags.writeable == expected.flags.writeable
