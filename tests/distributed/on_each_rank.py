"""What test_ranks.py starts under mpiexec: the functions that the arguments name."""

import contextlib
import copy
import dataclasses
import os
import signal
import sys
import time

import numpy as np
import pytest

import dy2static as ds
from dy2static import distributed as dist

if "raising_early" in sys.argv and os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
    raise FileNotFoundError("before joining")
dist.init_parallel_env()
RANK, SIZE = dist.get_rank(), dist.get_world_size()
JITS = {"eager": lambda function: function, "native": ds.to_static(full_graph=True)}


def everyone(x):
    dist.all_gather(gathered := [], ds.to_tensor(x))
    return [each.tolist() for each in gathered]


def collectives():
    def use(x):
        results, gathered = [], []
        for op in dist.ReduceOp:
            results.append(x.clone())
            dist.all_reduce(results[-1], op).wait()
        for dtype in ("float16", "bfloat16", "int8", "bool"):
            results.append((x - 1).astype(dtype))
            dist.all_reduce(results[-1])
        dist.all_gather(gathered, x[0].bfloat16())
        dist.broadcast(x[1:], src=SIZE - 1)
        dist.barrier()
        return [*results, ds.stack(gathered), x]

    rows = np.array([[rank + 1.0, -2.0 * rank] for rank in range(SIZE)])
    expected = [rows.sum(0), rows.max(0), rows.min(0), rows.prod(0), rows.mean(0), *[(rows - 1).sum(0)] * 3]
    expected += [(rows - 1).any(0), rows[:, 0], np.array([rows[RANK, 0], rows[-1, 1]])]
    for jit in JITS.values():
        assert [each.tolist() for each in jit(use)(ds.to_tensor(rows[RANK]))] == [each.tolist() for each in expected]
    if SIZE > 1:
        with pytest.raises(RuntimeError, match=r"out of step.*all_reduce\(float32\[1\], SUM\)"):
            dist.all_reduce(ds.ones([RANK + 1]))


@dataclasses.dataclass
class Output:
    loss: ds.Tensor
    extras: dict


class Model(ds.nn.Layer):
    """Each sample chooses a branch and a trip count."""

    def __init__(self):
        super().__init__()
        self.first, self.rare, self.repeated, self.unused = (ds.nn.Linear(2, 2) for _ in range(4))

    def forward(self, batch):
        total = ds.zeros([])
        for x in batch:
            y, left = self.first(x), x[1]
            if x[0] > 0.8:
                y = self.rare(y)
            while left > 0:
                y, left = ds.tanh(self.repeated(y)), left - 0.5
            total = total + (y - 1).square().sum()
        return Output(total / len(batch), {"last": [y.detach()]})


def trained(model, batches, jit=JITS["eager"], halves=False):
    clip = ds.nn.ClipGradByGlobalNorm(1.0)
    optimizer = ds.optimizer.AdamW(0.05, epsilon=1e-3, parameters=model.parameters(), weight_decay=0.5, grad_clip=clip)

    @jit
    def step(x):
        if halves:
            with model.no_sync():
                (model(x[:1]).loss / 2).backward()
        output = model(x[1:] if halves else x)
        assert output.extras["last"][0].stop_gradient
        (output.loss / (1 + halves)).backward()
        optimizer.step()
        optimizer.clear_grad(False)

    for (x,) in batches:
        step(x)
    assert jit is JITS["eager"] or step.get_traced_count() == 1
    return np.concatenate([each.numpy().ravel() for each in model.state_dict().values()])


def training():
    ds.seed(RANK)
    own = Model()
    ds.seed(0)
    start, data = Model(), ds.io.TensorDataset([ds.randn([12 * SIZE, 2])])
    expected = trained(copy.deepcopy(start), ds.io.DataLoader(data, batch_size=2 * SIZE))
    loader = ds.io.DataLoader(data, batch_sampler=ds.io.DistributedBatchSampler(data, 2))
    uses_rare = np.array(everyone([bool((x[:, 0] > 0.8).any()) for (x,) in loader]))
    assert SIZE == 1 or ((uses_rare.any(0) != uses_rare.all(0)).any() and not uses_rare.any(0).all())

    def parallel():
        return ds.DataParallel(copy.deepcopy(own), comm_buffer_size=40e-6, last_comm_buffer_size=10e-6)

    assert list(parallel().state_dict()) == list(start.state_dict())
    for found in (
        trained(parallel(), loader),
        trained(copy.deepcopy(parallel()), loader, halves=True),
        trained(parallel(), loader, JITS["native"]),
        trained(parallel(), loader, JITS["eager" if RANK else "native"]),
        trained(parallel(), loader, ds.to_static(full_graph=True, backend="numpy"), halves=True),
        trained(ds.to_static(parallel(), full_graph=True, backend="numpy"), loader),
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
        assert everyone(found) == [found.tolist()] * SIZE


def idle_rank():
    class Gate(ds.nn.Linear):
        def forward(self, x):
            return x if RANK else super().forward(x)

    for jit in JITS.values():
        model = ds.DataParallel(Gate(1, 1))
        jit(lambda model: model(ds.ones([1])).sum().backward())(model)
        assert [each.grad.item() for each in model.parameters()] == pytest.approx([1 / SIZE] * 2)


def waiting():
    dist.barrier()
    start = time.thread_time()
    time.sleep(0.4 * (RANK == 1))
    dist.barrier()
    assert time.thread_time() - start < 0.1, "a rank that waits keeps its core busy"


def new_parameter():
    """Each rank would start it from other weights."""
    model = ds.DataParallel(inner := ds.nn.Sequential(ds.nn.Linear(1, 1)))
    steps = [jit(lambda: model(ds.ones([1])).sum().backward()) for jit in JITS.values()]
    for step in steps:
        step()
    inner[0] = ds.nn.Linear(1, 1)
    for step in steps if SIZE > 1 else ():
        with pytest.raises(RuntimeError, match="gained a parameter"):
            step()


def handled_error():
    """A handler runs on some ranks alone, and each collective still happens once."""

    @ds.to_static(full_graph=True, backend="numpy")
    def total(x, index):
        dist.all_reduce(x)
        with contextlib.suppress(IndexError):
            x.add_(x[index] * 0)
        dist.all_reduce(x)
        return x

    for scale in (1, 2):
        assert total(ds.full([1], scale), ds.to_tensor(RANK)).item() == scale * SIZE**2


def threads():
    from dy2static.executor.cpu import load_runtime

    assert load_runtime().d2s_threads() == max(1, int(os.environ["THREADS_OF_ONE_PROCESS"]) // SIZE)


def failing(fail):
    dist.barrier()
    if RANK == 1:
        fail()
    dist.barrier()


def raising():
    failing(lambda: {}["lost on one rank"])


def raising_after_a_compiled_collective():
    @ds.to_static(full_graph=True, backend="numpy")
    def step(x, index):
        dist.all_reduce(x)
        return x[index]

    step(ds.ones([1]), ds.to_tensor(RANK))
    dist.barrier()


def gradients_on_gpus():
    from support.cuda import nccl

    class Strict:
        """Open MPI's nonblocking reduction would read a device's address as the host's."""

        def __getattr__(self, name):
            return getattr(comm, name)

        def Iallreduce(self, sent, received, op):
            assert isinstance(received, np.ndarray)
            return comm.Iallreduce(sent, received, op)

    world = dist.init_parallel_env()
    comm, world._comm, world._takes_gpu_buffers = world._comm, Strict(), True
    layer = dist.DataParallel(ds.nn.Linear(2, 1))
    layer(ds.full([1, 2], RANK + 1.0)).sum().backward()
    weight = layer.parameters()[0]
    assert weight.grad.tolist() == [[1.5], [1.5]] and weight.grad.place == ds.CUDAPlace(RANK)
    assert nccl.reductions == [3] * nccl.available


def exiting():
    failing(sys.exit)


def killed():
    failing(lambda: os.kill(os.getpid(), signal.SIGKILL))


for name in sys.argv[1:]:
    globals()[name]()
sys.stdout.write(f"done {RANK} of {SIZE}, {'with' if 'mpi4py' in sys.modules else 'without'} MPI\n")
