"""Running the CuPy executor without a GPU.

`double.py` stands in for CuPy and is stricter than it; `kernels.py` runs the real kernel text through `shim.h`.
With DY2STATIC_TEST_DEVICE=double the whole test suite runs with the double as its default GPU, and
`python -m support.cuda SCRIPT [ARGUMENTS]` runs any script so. Inside one test, use `with on_gpu(): ...`.
"""

import contextlib
import os
import sys

from dy2static.executor import places
from dy2static.executor.cuda import device

DEVICE = os.environ.get("DY2STATIC_TEST_DEVICE")  # None, "double" or "gpu".
IS_REAL = DEVICE == "gpu"


def install():
    from . import double, nccl  # This imports the real CuPy, which is slow.

    sys.modules.update(cupy=double.module, cupyx=double.extras, **{"cupy.cuda.nccl": nccl})


@contextlib.contextmanager
def on_gpu():
    """Makes the first GPU the default device, and yields CuPy: the real one under `make test-gpu`."""
    before, other = dict(vars(places.state)), sys.modules.get("cupy")
    if not IS_REAL:
        install()
    try:
        places.set_default(places.Place(0))
        yield device.open_gpu(0).cupy
    finally:
        vars(places.state).update(before)
        if not IS_REAL and other is not sys.modules["cupy"]:
            device.open_gpu.cache_clear()
            sys.modules.update(cupy=other) if other else sys.modules.pop("cupy")
