"""Tensors, layers and converted functions on a GPU: where they stay, and what goes wrong how."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.core.eager.placement import may_overlap
from dy2static.executor.cuda import device
from dy2static.nn import functional as F
from support import cuda

GPU, CPU = "Place(gpu:0)", "Place(cpu)"
on_the_double = pytest.mark.skipif(cuda.IS_REAL, reason="needs a machine that can be changed")


@pytest.fixture(autouse=True)
def cupy():
    with cuda.on_gpu() as module:
        yield module


def places_of(*tensors):
    return {str(tensor.place) for tensor in tensors}


def test_the_gpu_is_the_default_and_can_be_changed():
    assert ds.get_device() == "gpu:0" and ds.is_compiled_with_cuda()
    assert places_of(ds.ones([2]), ds.to_tensor(1.0), ds.rand([2]), ds.arange(3), nn.Linear(2, 2).weight) == {GPU}
    assert ds.set_device("cpu") == ds.CPUPlace()
    assert places_of(ds.ones([2]), ds.to_tensor([1.0]), ds.rand([2]), nn.Linear(2, 2).bias) == {CPU}
    assert places_of(ds.to_tensor([1.0], place=ds.CUDAPlace(0)), ds.zeros_like(ds.ones([2]).cuda())) == {GPU}


def test_moving_keeps_values_and_sends_gradients_back():
    x = ds.to_tensor([1.0, 2.0], place="cpu", stop_gradient=False)
    y = x.cuda()
    assert y.cuda() is y and y.to("gpu", "float64").dtype == ds.float64 and y.to(x).place == x.place
    (y * y).cpu().sum().backward()
    assert x.grad.tolist() == [2.0, 4.0] and places_of(x.grad) == {CPU}
    assert "place=Place(gpu:0)" in repr(y) and places_of(y.pin_memory()) == {CPU}
    assert places_of(pickle.loads(pickle.dumps(y)), copy.deepcopy(y)) == {GPU}


@pytest.mark.parametrize(("default", "target"), [("gpu", "gpu"), ("cpu", "gpu"), ("gpu", "cpu")])
def test_a_write_leaves_a_tensor_on_its_device(default, target):
    ds.set_device(default)
    ones, layer = np.ones([2, 2], "float32"), nn.Linear(2, 2).to(target)
    layer.set_state_dict(nn.Linear(2, 2).state_dict())
    written = [ds.to_tensor(ones, place=target) for _ in range(5)]
    written[0].set_value(ones)
    ds.assign(ones, written[1])
    nn.initializer.Normal()(written[2])
    written[3].zero_()
    written[4].uniform_()
    assert places_of(layer.weight, *written) == {CPU if target == "cpu" else GPU}


def make_model():
    ds.seed(0)
    layers = [nn.Conv2D(2, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2), nn.Dropout(0.3)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3), nn.LayerNorm(3))


def train(default, target, convert):
    ds.set_device(default)
    model = make_model().to(target)
    optimizer = ds.optimizer.AdamW(0.01, 0.9, 0.999, 1e-3, model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))
    generator = np.random.default_rng(0)
    images = ds.to_tensor(generator.normal(size=(5, 2, 4, 4)).astype("float32"), place=target)
    labels = ds.to_tensor([0, 1, 2, 0, 1], place=target)

    def step(images, labels):
        loss = F.cross_entropy(model(images), labels)
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        return loss

    if convert == "model":
        model = ds.to_static(model, full_graph=True)
    step = ds.to_static(step, full_graph=True) if convert == "step" else step
    losses = [step(images, labels) for _ in range(3)]
    tensors = [
        *losses,
        *model.state_dict().values(),
        *(parameter.grad for parameter in model.parameters() if parameter.trainable),
    ]
    assert places_of(*tensors) == {CPU if target == "cpu" else GPU}
    return [tensor.numpy() for tensor in tensors]


@pytest.mark.parametrize("convert", [None, "model", "step"])
@pytest.mark.parametrize(("default", "target"), [("gpu", "gpu"), ("cpu", "gpu"), ("gpu", "cpu")])
def test_training_stays_on_the_models_device_and_agrees_with_the_cpu(default, target, convert):
    for found, expected in zip(train(default, target, convert), train("cpu", "cpu", None), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_a_loaded_model_runs_on_the_gpu(tmp_path):
    ds.set_device("cpu")
    model, x = make_model(), ds.rand([3, 2, 4, 4])
    model.eval()
    ds.jit.save(model, tmp_path / "model", [ds.static.InputSpec([None, 2, 4, 4])])
    ds.set_device("gpu")
    found = ds.jit.load(tmp_path / "model")(x.cuda())
    assert places_of(found) == {GPU}
    np.testing.assert_allclose(found.numpy(), model(x).numpy(), rtol=1e-4, atol=1e-5)


def test_a_seed_gives_the_same_numbers_on_both_devices():
    def draw(name):
        ds.set_device(name)
        ds.seed(7)
        return ds.rand([1001]).tolist(), ds.randint(0, 100, [7]).tolist(), ds.rand([3], "float64").tolist()

    assert draw("gpu") == draw("cpu")


@pytest.mark.parametrize("convert", [lambda function: function, ds.to_static])
def test_mixing_devices_names_both_and_the_line(convert):
    ds.set_device("cpu")
    with pytest.raises(ValueError, match=r"(?s)different devices, cpu and gpu:0.*lambda x, y: x \+ y"):
        convert(lambda x, y: x + y)(ds.ones([2]), ds.ones([2]).cuda())


def test_a_scalar_on_the_cpu_goes_with_any_tensor():
    assert (ds.to_tensor(2.0, place="cpu") * ds.ones([2])).tolist() == [2.0, 2.0]


def test_one_trace_serves_both_devices_unless_it_asks_which():
    double = ds.to_static(lambda x: x * 2, full_graph=True)
    asks = ds.to_static(lambda x: x + ds.to_tensor([1.0], place=x.place) * x.place.is_gpu_place(), full_graph=True)
    for x, expected in [(ds.ones([1]), 2.0), (ds.ones([1]).cpu(), 1.0)]:
        assert double(x).place == asks(x).place == x.place and asks(x).tolist() == [expected]
    assert (double.get_traced_count(), asks.get_traced_count()) == (1, 2)
    with pytest.raises(ds.ConversionError, match="asks for cpu in a function that runs on gpu:0"):
        ds.to_static(lambda x: x.cpu(), full_graph=True)(ds.ones([1]))


@pytest.mark.parametrize(("backend", "place"), [("cupy", "cpu"), ("native", "gpu"), ("numpy", "gpu")])
def test_a_named_executor_leaves_results_where_the_arguments_were(backend, place):
    x = ds.to_tensor([1.0, 2.0], place=place, stop_gradient=False)
    y = ds.to_static(lambda x: x * x, backend=backend)(x)
    y.backward()
    assert y.place == x.grad.place == x.place and x.grad.tolist() == [2.0, 4.0]


def test_arrays_pass_in_and_out_without_a_copy(cupy):
    array = cupy.arange(4, dtype="float32")
    for tensor in (ds.to_tensor(array), ds.from_dlpack(array)):
        assert cupy.asarray(tensor).data.ptr == cupy.from_dlpack(tensor).data.ptr == array.data.ptr


@pytest.mark.parametrize("convert", [lambda function: function, ds.to_static])
def test_a_later_write_to_shared_memory_changes_no_result_or_gradient(cupy, convert):
    array = cupy.arange(3, dtype="float32")
    x, w = ds.to_tensor(array), ds.to_tensor([1.0, 1.0, 1.0], stop_gradient=False)
    kept, product = convert(lambda x: x.clone())(x), convert(lambda x, w: x * w)(x, w)
    array[0:3] = 9.0
    product.backward()
    assert x.tolist() == [9.0] * 3 and kept.tolist() == w.grad.tolist() == [0.0, 1.0, 2.0]


@pytest.mark.parametrize("convert", [lambda function: function, ds.to_static])
def test_a_bad_index_is_raised_at_the_next_wait_with_its_own_line(convert):
    def look_up(table, index):
        return table[index]

    found = convert(look_up)(ds.rand([3, 2]), ds.to_tensor([1, 5]))
    with pytest.raises(IndexError, match=r"(?s)index 5 is out of range .* size 3.*return table\[index\]"):
        found.numpy()
    assert ds.ones([2]).tolist() == [1.0, 1.0]


def test_float16_is_stored_as_such_and_summed_in_float32(cupy):
    def function(x):
        return x * 2, x.sum(), x.mean(), ds.matmul(x.reshape([1, -1]), x.reshape([-1, 1]))

    for run in (function, ds.to_static(function, full_graph=True)):
        doubled, *totals = run(ds.ones([5000], "float16"))  # A float16 sum would stop growing at 2048.
        assert cupy.asarray(doubled).dtype == np.float16 and [each.item() for each in totals] == [5000, 1, 5000]


def test_running_out_of_memory_is_a_memory_error(monkeypatch):
    count = 2**40
    if not cuda.IS_REAL:
        monkeypatch.setattr(cuda.array.limits, "bytes_per_array", count := 2**16)
    for run in (lambda x: x + ds.ones([count]), ds.to_static(lambda x: x + ds.ones([count]), full_graph=True)):
        with pytest.raises(MemoryError, match="gpu:0 has run out of memory"):
            run(ds.ones([1]))


@pytest.mark.parametrize("length", [5, 100, 700])
def test_argmax_finds_the_first_extreme_or_the_first_nan(length):
    x = np.random.default_rng(length).integers(0, length // 2, (2, length, 3)).astype("float32")
    x[0, [length // 2, -1], 0], x[1, :, 1], x[1, :, 2] = np.nan, np.nan, -np.inf
    assert ds.argmax(ds.to_tensor(x), 1).tolist() == x.argmax(1).tolist()
    assert ds.argmin(ds.to_tensor(x), 1).tolist() == x.argmin(1).tolist()


def test_a_nan_with_a_sign_is_sorted_last():
    assert ds.argsort(ds.to_tensor(np.array([1, -np.nan, 0, np.nan], "float32"))).tolist() == [2, 0, 1, 3]


def test_integers_wrap_around_in_a_kernel():
    x = np.array([2**31 - 1, -(2**31), 70001], "int32")
    found = ds.to_static(lambda x: (-x * x + x - 5).astype("int64"), full_graph=True)(ds.to_tensor(x))
    assert found.tolist() == (-x * x + x - 5).tolist()


def test_a_scalar_of_the_other_int64_type_reaches_a_kernel():
    count = ds.to_tensor(np.array(3, np.longlong), place="cpu")
    assert ds.to_static(lambda x, count: x * count + 1, full_graph=True)(ds.arange(2), count).tolist() == [1, 4]


@pytest.mark.parametrize("place", ["cpu", "gpu"])
def test_a_write_to_lent_memory_spares_earlier_clones_and_gradients(cupy, place):
    xp = np if place == "cpu" else cupy
    x, w = ds.to_tensor([1.0, 2.0], place=place), ds.to_tensor([1.0, 1.0], place=place, stop_gradient=False)
    clone, product = x.clone(), x * w
    xp.from_dlpack(x)[0:2] = 9.0
    product.backward()
    assert x.tolist() == [9.0, 9.0] and clone.tolist() == w.grad.tolist() == [1.0, 2.0]


def test_a_tensor_that_has_its_memory_to_itself_is_lent_without_a_copy(cupy):
    for make in (lambda x: x + 1, ds.to_static(lambda x: (x + 1).reshape([2, 2]), full_graph=True)):
        x = make(ds.ones([4]))
        address = x._value.array.data.ptr
        assert cupy.from_dlpack(x).data.ptr == address


def test_a_host_array_whose_class_could_be_on_a_gpu_is_copied():
    class OnTheHost(np.ndarray):
        @property
        def __cuda_array_interface__(self):
            raise AttributeError("not on a GPU")

    assert ds.to_tensor(np.arange(2).view(OnTheHost)).tolist() == [0, 1]


def test_places_are_of_their_classes_and_no_sequences():
    place = ds.ones([1]).place
    assert isinstance(place, ds.CUDAPlace) and not isinstance(place, ds.CPUPlace) and ds.ones([1]).is_cuda
    assert copy.deepcopy(place) == ds.set_device(0) == place
    for each in (ds.CPUPlace(), place):
        (batch,) = ds.io.DataLoader([np.ones(2, "float32")], places=each)
        assert places_of(*batch) == {str(each)}
    function = ds.to_static(lambda x, place: x + ds.ones([1]).to(place).to(ds.CUDAPlace(0)), full_graph=True)
    assert [function(ds.ones([1]), ds.CUDAPlace(0)).item() for _ in range(3)] == [2.0] * 3
    assert function.get_traced_count() == 1


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="workers are not forked")
def test_a_forked_worker_is_told_that_it_has_no_gpu():
    with pytest.raises(RuntimeError, match="gpu:0 cannot be used in a forked process"):
        list(ds.io.DataLoader([ds.ones([2]), ds.ones([2])], batch_size=2, num_workers=1))


@on_the_double
def test_an_array_on_a_second_gpu_stays_there(cupy):
    with cupy.cuda.Device(1):
        array = cupy.arange(3, dtype="float32")
    assert places_of(ds.to_tensor(array), ds.from_dlpack(array)) == {"Place(gpu:1)"}


@on_the_double
def test_a_second_gpu():
    x = ds.to_tensor([1.0, 2.0], place="gpu:1", stop_gradient=False)
    y = ds.to_static(lambda x: F.dropout(x, 0.5).sum() + ds.arange(2.0), full_graph=True)(x) + x.tanh()
    y.backward()
    assert places_of(y, x.grad) == {"Place(gpu:1)"}
    with pytest.raises(ValueError, match="gpu:0 and gpu:1"):
        x + x.cuda(0)


def test_devices_that_do_not_exist():
    with pytest.raises(RuntimeError, match="there is no gpu:99"):
        ds.set_device("gpu:99")
    with pytest.raises(ValueError, match='must be "cpu", "gpu" or "gpu:N"'):
        ds.set_device("tpu")


def run_python(code):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)


def test_asking_the_real_cupy_for_a_gpu_that_is_not_there():
    done = run_python("import dy2static as ds; print(ds.get_device()); ds.set_device('gpu')")
    assert done.stdout == "cpu\n" and "no GPU can be used" in done.stderr.splitlines()[-1]


def test_asking_for_a_gpu_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="install the cuda12 or cuda13 extra"):
        device.open_gpu.__wrapped__(0)


def test_importing_does_not_import_cupy():
    assert run_python("import sys, dy2static; print('cupy' in sys.modules)").stdout == "False\n"


@pytest.mark.parametrize(
    "leave",
    [
        lambda cupy, x: cupy.from_dlpack(x),
        lambda cupy, x: cupy.asarray(x),
        lambda cupy, x: ds.to_tensor(cupy.zeros((2,), "float32")).add_(x),
    ],
    ids=["DLPack", "the array interface", "shared memory"],
)
def test_a_bad_index_is_raised_before_a_tensor_leaves(leave, cupy):
    with pytest.raises(IndexError, match="index 7"):
        leave(cupy, ds.ones([3])[ds.to_tensor([0, 7])])


@pytest.mark.parametrize("stores", [False, True])
def test_a_bad_index_is_raised_before_an_array_leaves(stores, cupy):
    def function(x, index, out):
        if stores:
            out[:] = x[index]
        return x[index]

    run, given = ds.to_static(function, full_graph=True), [np.ones(3), np.array([0, 2]), np.zeros(2)]
    run(*map(cupy.asarray, given))
    given[1], out = np.array([0, 7]), cupy.asarray(np.zeros(2))
    with pytest.raises(IndexError, match="index 7"):
        run(cupy.asarray(given[0]), cupy.asarray(given[1]), out)
    assert out.tolist() == [0, 0]


@pytest.mark.parametrize(
    "result",
    [lambda x, found: x, lambda x, found: x[1:], lambda x, found: found.shape, lambda x, found: None],
    ids=["an argument", "a view", "a shape", "nothing"],
)
def test_a_bad_index_does_not_outlast_a_call_on_arrays(result, cupy):
    run = ds.to_static(lambda x, index: result(x, x[index]), full_graph=True)
    with pytest.raises(IndexError, match="index 7"):
        run(cupy.asarray(np.ones(3)), cupy.asarray(np.array([0, 7])))
    assert ds.ones([2]).tolist() == [1.0, 1.0]


def test_a_bad_index_is_raised_before_it_spoils_a_size():
    found = ds.ones([3])[ds.to_tensor([0, 7])]
    with pytest.raises(IndexError, match="index 7"):
        ds.nonzero(found)


def test_a_bad_index_is_raised_in_place_of_the_error_that_it_causes():
    with pytest.raises(IndexError, match="index 7"):
        ds.linalg.inv(ds.eye(2)[ds.to_tensor([0, 7])])


def test_no_thread_takes_the_bad_index_of_another(monkeypatch):
    for name, value in {"_first_thread": None, "_is_shared": False}.items():
        monkeypatch.setattr(device.open_gpu(0), name, value)
    x, good, bad = ds.arange(3), ds.to_tensor([2, 1]), ds.to_tensor([0, 7])
    with ThreadPoolExecutor(1) as other:
        spoilt = x[bad]
        with pytest.raises(IndexError, match="index 7"):
            other.submit(spoilt.tolist).result()
        assert other.submit(x.tolist).result() == [0, 1, 2]
        with pytest.raises(IndexError, match="index 7"):
            spoilt.tolist()
        with pytest.raises(IndexError, match="index 7"):
            other.submit(lambda: x[bad]).result()
        assert x[good].tolist() == [2, 1]
        with pytest.raises(IndexError, match="index 7"):
            x[bad]
        assert other.submit(lambda: x[good].tolist()).result() == [2, 1]


@pytest.mark.parametrize("step", [1, -2])
def test_the_gpu_as_a_backend_reads_and_writes_numpys_arrays(step):
    def function(x, count):
        for i in range(count):
            x[i + 1] += x[i] * 2
            x[0] = x @ x[-1] / 100
        return x.sum()

    ours, theirs = (np.arange(36.0).reshape(6, 6) / 50 for _ in range(2))
    run = ds.to_static(function, full_graph=True, backend="cupy")
    found, expected = run(ours[::step, ::step], np.array(2)), function(theirs[::step, ::step], 2)
    assert found == pytest.approx(expected)
    np.testing.assert_allclose(ours, theirs)


def test_the_gpu_as_a_backend_writes_to_an_array_without_dimensions():
    @ds.to_static(full_graph=True, backend="cupy")
    def function(x, total):
        total += x.sum()
        return total * 2

    total = np.array(1.0)
    assert function(np.arange(4.0), total) == 14 and total == 7


def test_arrays_that_were_imported_separately_are_seen_to_overlap(cupy):
    whole = cupy.asarray(np.arange(8.0))

    def imported(part):
        return cupy.asarray(SimpleNamespace(owner=whole, __cuda_array_interface__=part.__cuda_array_interface__))

    first, second, apart = map(imported, (whole[:4], whole[5:2:-1], whole[6:]))
    assert [may_overlap(first, second), may_overlap(second, apart), may_overlap(first, whole[:0])] == [
        True,
        False,
        False,
    ]

    @ds.to_static(full_graph=True)
    def function(a, b):
        a[3] = -1.0
        return b.sum()

    assert function(first, second).item() == 5 + 4 - 1


def test_a_routine_runs_on_the_device_or_is_refused_by_name():
    x = np.random.default_rng(0).normal(size=(4, 4))
    before = cuda.IS_REAL or cuda.array.counts.synchronisations
    found = ds.fft.fft(ds.to_tensor(x)), ds.to_static(lambda x: ds.linalg.eigvalsh(x @ x.T))(ds.to_tensor(x))
    assert cuda.IS_REAL or cuda.array.counts.synchronisations == before
    np.testing.assert_allclose(found[0].numpy(), np.fft.fft(x))
    np.testing.assert_allclose(found[1].numpy(), np.linalg.eigvalsh(x @ x.T))
    with pytest.raises(ds.ConversionError, match=r"`linalg\.lu` cannot run on a GPU"):
        ds.linalg.lu(ds.to_tensor(x))
