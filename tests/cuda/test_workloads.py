"""The shared benchmark's training steps, on the double: right, and in far fewer launches than unfused."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static import executor
from support import cuda

WORKLOADS = Path(__file__).parents[3] / "shared" / "bench" / "workloads.py"
if cuda.IS_REAL or not WORKLOADS.exists():
    pytest.skip("needs the double and the shared benchmark", allow_module_level=True)

MAKERS = runpy.run_path(str(WORKLOADS))["WORKLOADS"]
LEAST_GAINS = {"norm_gelu": 3, "transformer": 2}


def run_step(name, place):
    """The loss and the gradients, and the launches of a step."""
    loss, parameters, data = MAKERS[name](np.random.RandomState(0), 1.0)
    parameters = {key: ds.to_tensor(array, place=place, stop_gradient=False) for key, array in parameters.items()}
    data, before = [ds.to_tensor(array, place=place) for array in data], cuda.array.counts.launches
    value = ds.to_static(loss, full_graph=True)(parameters, *data)
    results = [value, *ds.grad([value], list(parameters.values()))]
    return [result.numpy() for result in results], cuda.array.counts.launches - before


@pytest.mark.parametrize("name", MAKERS)
def test_a_step_agrees_with_the_cpu(name, monkeypatch):
    (expected, _), (found, launches) = run_step(name, "cpu"), run_step(name, "gpu")
    for a, b in zip(found, expected, strict=True):
        assert np.linalg.norm(a - b) <= 2e-3 * np.linalg.norm(b)  # The benchmark's own tolerance.
    if name in LEAST_GAINS:
        monkeypatch.setattr(executor, "CudaProgram", functools.partial(executor.CudaProgram, fuses=False))
        _, unfused = run_step(name, "gpu")
        print(f"{name}: {launches} launches fused, {unfused} unfused")
        assert unfused >= LEAST_GAINS[name] * launches
