"""Values that cross the edge of a branch or loop on a tensor."""

import dy2static as ds
from support.eager import converts, refused


def steps(x):
    return ds.sum(x > 0)


@converts
def test_a_loop_after_an_early_return(x):
    if x[0] < 0:
        return -x
    count = 0
    while count < steps(x):
        count += 1
    return x * count


@converts
def test_a_number_that_only_an_inner_branch_appends(x):
    found = []
    if x[1] > 0:
        count = int(steps(x))
        if x[0] > 0.5:
            found.append(count)
    return found


@converts
def test_a_tensor_that_only_an_inner_branch_appends(x):
    found = []
    if x[1] > 0:
        doubled = x * 2
        if x[0] > 0.5:
            found.append(doubled)
    return found


@converts
def test_an_appended_tensor_keeps_what_its_branch_wrote_to_it(x):
    found, doubled = [], x * 2
    if x[1] > 0:
        doubled[0] = 7.0
        if x[0] > 0.5:
            found.append(doubled)
    else:
        found.append(x * 3)
    return ds.stack([x] + found)  # noqa: RUF005


@converts
def test_a_list_that_a_loop_appends_to_and_then_replaces(x):
    kept, rows = [], [x * 0.5]
    for _ in range(steps(x)):
        kept.append(ds.tanh(sum(kept, x)))
        kept = [-row for row in rows if row[0] > 0]
    return kept


@converts
def test_variables_outlive_a_return_that_an_exception_cancels(x):
    y = x * 2
    try:
        try:
            if x[0] > 0:
                y = x * 3
                return y
            y = y + 1
        finally:
            raise KeyError
    except KeyError:
        return y * 5


@converts
def test_deleting_slices_of_a_list_of_unknown_length(x):
    rows = [x * i for i in range(steps(x) + 2)]
    del rows[:1]
    del rows[3:1]
    del rows[-1:]
    return rows


@refused("length of this list depends on a tensor")
def test_deleting_a_strided_slice_is_refused(x):
    rows = [x * i for i in range(steps(x))]
    del rows[::2]
    return rows


@converts
def test_stacking_a_list_whose_items_are_all_one_tensor(x):
    rows = [x * 2]
    for _ in range(steps(x)):
        rows.append(rows[0])
    return ds.stack(rows)


@converts
def test_enumerating_and_reversing_one_of_two_lists(x):
    short, long = [x * 2], [x * 3, x * 4]
    rows = short if x[0] > 0.5 else long
    return [row * i for i, row in enumerate(rows)], [-row for row in reversed(rows)]


@converts
def test_a_number_does_not_take_the_shape_of_a_vector(x):
    extra = 0
    if x[0] > 0:
        extra = x * 2
    return ds.sum(extra + x[1])


def test_a_long_python_loop_keeps_the_types_and_range_of_its_numbers():
    def mixed(x):
        last, power = 0, 1
        for i in range(150):
            x, last = x * 0.99, 0.5 if i % 2 == 0 else 1
        for _ in range(150):
            x, power = x * 0.99, power * 3
        return repr(last), power

    assert ds.to_static(mixed, backend="numpy", full_graph=True)(ds.ones([2])) == ("1", 3**150)
