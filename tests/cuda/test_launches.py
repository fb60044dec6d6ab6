"""How often the host launches a kernel and waits for one, counted on the double."""

import contextlib
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import dy2static as ds
from dy2static.executor.cuda import convolutions, device, launch, resident
from dy2static.nn import functional as F
from support import cuda

if cuda.IS_REAL:
    pytest.skip("only the double counts", allow_module_level=True)

from support.cuda import array, double, kernels


@contextlib.contextmanager
def counted():
    before, since = dict(vars(array.counts)), SimpleNamespace()
    yield since
    vars(since).update({name: now - before[name] for name, now in vars(array.counts).items()})


def converted(function):
    return ds.to_static(function, full_graph=True)


def test_a_chain_with_broadcasts_and_row_reductions_is_one_launch():
    function = converted(lambda x, scale: F.softmax(F.gelu(F.layer_norm(x, [70], scale)) + 1, axis=-1))
    x, scale = ds.randn([6, 70]), ds.randn([70])
    with counted() as since:
        function(x, scale)
    assert (since.launches, since.synchronisations, since.uploads) == (1, 0, 0)


def test_arithmetic_on_scalars_is_one_launch():
    function, x = converted(lambda x: ds.exp(x * 2 + 1) / (x - 3)), ds.to_tensor(0.5)
    with counted() as since:
        function(x)
    assert since.launches == 1


@pytest.fixture
def on_the_host(monkeypatch):
    """No loop is small enough to be one kernel."""
    monkeypatch.setattr(resident, "MOST_ELEMENTS", 0)
    ds.grad(*[ds.to_tensor(1.0, stop_gradient=False)] * 2)  # The first seed of a gradient is waited for.


def test_a_loop_whose_trip_count_is_known_never_waits_even_in_backward(on_the_host):
    @converted
    def function(x, rows, steps):
        hits = ds.zeros([], "int64")
        for step in range(steps):
            x = ds.tanh(x + rows[step % 3]) * (x.sum() / (step + 1))
            hits = hits + (x > 0).sum()
        return x, hits

    x, rows = ds.to_tensor([0.1, 0.2], stop_gradient=False), ds.rand([3, 2])
    with counted() as since:
        for steps in (200, 201, 202, 203):  # From the third on, the count is an input.
            function(x, rows, steps)[0].sum().backward()
    assert since.synchronisations == 0 and "for(" in str(function.main_program)


def test_each_tensor_condition_waits_once_and_backward_not_at_all(on_the_host):
    @converted
    def function(x):
        while x.sum() > 1:
            x = x * 0.5 if x.max() > 3 else x * 0.25
        return x

    x = ds.to_tensor([16.0, 16.0], stop_gradient=False)  # Three halvings and one quartering.
    with counted() as forward:
        y = function(x)
    with counted() as backward:
        y.sum().backward()
    assert (forward.synchronisations, backward.synchronisations) == (5 + 4, 0)


def test_checking_indices_does_not_wait(on_the_host):
    table, words = ds.rand([9, 4]), ds.to_tensor([1, 8, 1])
    table.stop_gradient = False
    for function in (F.embedding, converted(lambda words, table: F.embedding(words, table))):
        with counted() as since:
            function(words, table).sum().backward()
        assert since.synchronisations == 0


def test_writes_in_a_loop_copy_the_tensor_only_once(on_the_host):
    @converted
    def function(x, steps):
        for step in range(steps):
            x[step] = 1.0
        return x

    def launches(steps):
        x, steps = ds.zeros([100]), ds.to_tensor(steps, place="cpu")
        with counted() as since:
            found = function(x, steps)
        assert found.sum() == steps
        return since.launches

    assert launches(40) - launches(20) <= 20 * 2  # The value, and the write.


@pytest.mark.parametrize("steps", [3, 60])
def test_a_loop_over_small_values_is_one_kernel_and_so_is_its_gradient(steps, launches):
    @converted
    def function(y, w, end):
        t = ds.zeros([])
        while t < end:
            slope = ds.tanh(y @ w)
            y = y + 0.1 * slope if slope.max() > 0 else y - 0.1 * slope
            t = t + 1
        return y.sum()

    y, w = ds.rand([4, 8]), ds.to_tensor(np.eye(8, dtype="float32"), stop_gradient=False)
    ds.grad(function(y, w, ds.to_tensor(2.0)), w)
    launches.clear()
    with counted() as since:
        ds.grad(function(y, w, ds.to_tensor(float(steps))), w)
    assert [blocks for name, blocks in launches if name == "loop"] == [1, 1]
    assert since.launches < 10 and since.synchronisations == 2


@pytest.fixture
def launches(monkeypatch):
    """The name and the blocks of each of our kernels."""
    found = []
    monkeypatch.setattr(double.machine, "on_launch", lambda *each: found.append(each))
    return found


@pytest.mark.parametrize("convert", [converted, lambda function: function])
@pytest.mark.parametrize(
    ("shape", "axis"), [((200_000, 3), 0), ((3, 200_000), 1), ((600_000,), 0), ((9, 3, 22_000), (0, 2))]
)
def test_a_reduction_to_few_results_fills_the_device(shape, axis, convert, launches):
    x = np.random.default_rng(0).random(shape, "float32")
    found = convert(lambda x: x.sum(axis))(ds.to_tensor(x))
    np.testing.assert_allclose(found.numpy(), x.sum(axis, "float64"), rtol=1e-6)
    assert launches[0][1] >= 132 and len(launches) <= 3


@pytest.mark.parametrize("convert", [converted, lambda function: function])
def test_a_product_with_a_broadcast_or_a_transposed_operand_is_one_launch(convert):
    x, y = ds.rand([40, 50]), ds.rand([6, 30, 50])
    with counted() as since:
        found = convert(lambda x, y: x @ y.transpose([0, 2, 1]))(x, y)
    assert since.launches == 1
    np.testing.assert_allclose(found.numpy(), x.numpy() @ y.numpy().swapaxes(1, 2), rtol=1e-5)


@pytest.mark.parametrize("convert", [converted, lambda function: function])
@pytest.mark.parametrize("batch", [1, 6])
def test_a_convolution_and_its_gradient_need_no_buffer_larger_than_the_input(batch, convert, monkeypatch):
    x, w = (
        ds.to_tensor(np.ones(shape, "float32"), stop_gradient=False) for shape in ((batch, 4, 48, 16), (4, 4, 3, 3))
    )
    monkeypatch.setattr(convolutions, "LEAST_TILE", 1)
    monkeypatch.setattr(array.limits, "bytes_per_array", 4 * x.size)
    by_x, by_w = ds.grad(convert(lambda x, w: F.conv2d(x, w, padding=1).sum())(x, w), [x, w])
    assert (by_x[0, 0, 5, 5].item(), by_w[0, 0, 1, 1].item()) == (36, batch * 48 * 16)


def test_paddles_cuda_functions_reach_the_device():
    with counted() as since:
        ds.device.cuda.synchronize()
        ds.device.cuda.empty_cache()
    assert (since.synchronisations, ds.device.cuda.device_count()) == (2, 2)


def test_equal_kernels_are_compiled_once():
    x, before = ds.rand([13, 7]), len(double.compiled_texts)
    for _ in range(2):
        converted(lambda x: ds.sin(x) * 13 + x)(x)
    assert len(double.compiled_texts) == before + 1


def test_kernels_that_do_not_compile_run_unfused_with_one_warning(monkeypatch):
    def function(x):
        return F.softmax(ds.matmul(ds.cos(x) + 17, x.T) * 0.017)

    monkeypatch.setattr(double.machine, "rejects", lambda text: "void fused" in text)
    x, run = ds.rand([17, 3]), converted(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [run(x), run(x)]
    assert len(caught) == 1 and "could not compile" in str(caught[0].message)
    np.testing.assert_allclose(results[1].numpy(), function(x).numpy(), rtol=1e-5)


def kernel(parameters, body):
    return launch.Kernel(device.open_gpu(0), f'extern "C" __global__ void probe({parameters}) {{ {body} }}')


def test_the_launcher_checks_every_argument():
    cupy, fill = double.module, kernel("f32 *to, i32 count, f32 value", "FOR_EACH(i32, i, count) to[i] = value;")
    to = cupy.empty((2, 2), "float32")
    fill(4, to, 4, 1.5)
    assert to.tolist() == [[1.5, 1.5]] * 2
    with cupy.cuda.Device(1):
        elsewhere = cupy.empty(4, "float32")
    arrays = [cupy.empty(4, "float64"), np.zeros(4, "float32"), to.transpose(), None, elsewhere]
    for arguments in [(to, 4), (to, 4.0, 1.5), (to, 4, np.float64(1)), *((each, 4, 1.5) for each in arrays)]:
        with pytest.raises(TypeError, match="the kernel probe takes"):
            fill(4, *arguments)
    with pytest.raises(OverflowError):
        fill(4, to, 2**31, 1.5)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("__shared__ f32 s[256]; s[threadIdx.x] = to[0] + 1; to[1 + threadIdx.x] = s[255 - threadIdx.x];", "order"),
        ("to[0] = threadIdx.x;", "order"),
        ("if (threadIdx.x < 32) __syncthreads();", "never reach"),
        ("if (threadIdx.x % 2) return; to[threadIdx.x] = __shfl_xor_sync(~0u, 1.0f, 2);", "never reach"),
    ],
)
def test_the_shim_finds_broken_kernels(body, complaint):
    with pytest.raises(AssertionError, match=complaint):
        kernel("f32 *to", body)(256, double.module.zeros(257, "float32"))


def test_the_real_nvrtc_makes_cubins_and_rejects_what_only_the_shim_would_take():
    for path in kernels.cubins('extern "C" __global__ void probe(float *x) { x[0] = 1; }', ()):
        assert path.read_bytes().startswith(b"\x7fELF")
    with pytest.raises(kernels.CompileException, match="int64_t"):
        kernels.cubins('extern "C" __global__ void probe(int64_t *x) {}', ())


def test_the_double_refuses_what_cupy_refuses_or_gets_wrong():
    cupy = double.module
    x = cupy.arange(3, dtype="float32")
    for attempt in (lambda: np.asarray(x), lambda: range(x.sum()), lambda: cupy.add(x, np.ones(3, "float32"))):
        with pytest.raises(TypeError):
            attempt()
    with pytest.raises(AssertionError, match="basic indexing"):
        x[cupy.full(1, 3, "int64")]
    with pytest.raises(TypeError):
        array.bound_to(kernels.real_cupy.take)(np.take)(x, 0, mode="wrap")
    assert cupy.floor_divide(cupy.full((), 1.0, "float64"), 0.1).item() == 10
