"""Every layer, converted once for unknown sizes, against eager mode."""

import pytest

import dy2static as ds
from dy2static.static import InputSpec
from support import nn_cases, vision_cases


def assert_one_program_matches_eager(case, backend):
    built = []
    for _ in range(2):
        ds.seed(0)
        built.append(case.build(ds))
    (layer, function), (twin, eager) = built
    specs = [
        InputSpec([int(axis) if axis.isdigit() else None for axis in axes], dtype) for _, axes, dtype in case.specs()
    ]
    converted = ds.to_static(function, specs, backend=backend, full_graph=True)
    counts = []
    for sizes in (nn_cases.SIZES[0], *nn_cases.SIZES):  # The first call may change the layer's mode.
        arrays = case.arrays(sizes)
        nn_cases.assert_same(nn_cases.observe(ds, layer, converted, arrays), nn_cases.observe(ds, twin, eager, arrays))
        counts.append(converted.get_traced_count())
    assert counts[1] == counts[2]


@pytest.mark.parametrize("case", [*nn_cases.CASES, *vision_cases.CASES], ids=lambda case: case.name)
def test_on_the_interpreter(case):
    assert_one_program_matches_eager(case, "numpy")


NATIVE = ["MaxPool2D(3,2,1,True)", "LSTM(4,3,2,bidirect)-with_lengths", "GRUCell(4,3)-2", "RNN-own_cell-reversed"]


@pytest.mark.parametrize("name", NATIVE)
@pytest.mark.heavy
def test_natively(name):
    assert_one_program_matches_eager({case.name: case for case in nn_cases.CASES}[name], "native")


@pytest.mark.parametrize("kind", [ds.nn.LSTM, ds.nn.GRU])
def test_a_recurrence_is_one_loop_whatever_its_length(kind):
    layer = ds.to_static(kind(4, 3), backend="numpy", full_graph=True)

    def op_names(steps):
        layer(ds.ones([2, steps, 4]))
        return [operation.type for operation in layer.forward.main_program.body.walk()]

    names = op_names(3)
    assert (names.count("for"), names.count("matmul")) == (1, 2)
    layer = ds.to_static(kind(4, 3), backend="numpy", full_graph=True)
    assert op_names(200) == names


def test_a_frozen_recurrence_wants_no_gradient():
    layer = ds.nn.GRU(4, 3)
    for parameter in layer.parameters():
        parameter.stop_gradient = True
    assert ds.to_static(layer, backend="numpy", full_graph=True)(ds.ones([2, 3, 4]))[0].stop_gradient


def test_changes_to_containers_and_hooks_reach_a_converted_model():
    nn, x = ds.nn, ds.to_tensor([-2.0])
    chain, named = nn.Sequential(nn.ReLU()), nn.LayerDict({"keys": nn.Identity()})

    def model(x):
        for _, layer in named.items():
            x = layer(x)
        return chain(x) + sum(len(each.parameters()) for each in chain.children())

    converted = ds.to_static(model, backend="numpy", full_graph=True)
    changes = [
        lambda: None,
        lambda: chain.__setitem__(0, nn.LeakyReLU(0.5)),
        lambda: chain.insert(0, nn.PReLU()),
        lambda: setattr(chain, "last", nn.Tanh()),
        lambda: named.update({"train": nn.ELU()}),
        lambda: chain.register_forward_pre_hook(lambda layer, inputs: inputs[0] * 3),
    ]
    seen = set()
    for change in changes:
        change()
        assert converted(x).item() == pytest.approx(model(x).item())
        seen.add(model(x).item())
    assert len(seen) == len(changes)


def test_a_subclass_of_an_activation_keeps_its_function():
    class Doubled(ds.nn.LeakyReLU):
        def forward(self, x):
            return 2 * super().forward(x)

    layer, x = Doubled(0.25), ds.to_tensor([-4.0, 3.0])
    assert layer(x).tolist() == [-2.0, 6.0]
    assert ds.to_static(layer, backend="numpy", full_graph=True)(x).tolist() == [-2.0, 6.0]
