"""The peak memory of a process that loads a large saved model, against the size of its file.

    python benchmarks/load_memory.py [--megabytes 500]

The peak is the whole process's, Python and NumPy included. The exit status is 1 above 1.2 times the file.
"""

import argparse
import os
import subprocess
import sys
import tempfile

LIMIT = 1.2

SAVE = """
import sys
import numpy as np
import dy2static as ds

layers = [ds.nn.Linear(1, 1, bias_attr=False) for _ in range(max(int(sys.argv[2]) // 25, 1))]
for layer in layers:
    layer.weight = ds.to_tensor(np.full((2500, 2500), 1 / 2500, "float32"), place="cpu")  # 25 MB.
ds.jit.save(ds.nn.Sequential(*layers), sys.argv[1], [ds.static.InputSpec([None, 2500])])
"""

LOAD = """
import resource, sys
import dy2static as ds

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

model = ds.jit.load(sys.argv[1])
loaded = peak()
with ds.no_grad():
    assert abs(model(ds.ones([1, 2500])).mean().item() - 1) < 1e-2
print(loaded, peak())
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.d2s"
        subprocess.run([sys.executable, "-c", SAVE, path, str(options.megabytes)], check=True)
        loaded, called = map(int, subprocess.check_output([sys.executable, "-c", LOAD, path]).split())
        size = os.path.getsize(path)
    print(f"file: {size / 1e6:.0f} MB")
    for moment, peak in (("loading", loaded), ("the first call", called)):
        print(f"peak after {moment}: {peak / 1e6:.0f} MB, {peak / size:.2f} times the file")
    return int(loaded > LIMIT * size)


if __name__ == "__main__":
    sys.exit(main())
