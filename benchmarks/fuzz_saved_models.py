"""Load and run many randomly changed saved models. A crash, or an error of the wrong kind, is a fault.

    python benchmarks/fuzz_saved_models.py [--count N] [--first SEED] [--executor native]

To see every access outside a buffer, run it with a compiler that adds `-fsanitize=address` as `CC`.
"""

import argparse
import collections
import random
import sys
import tempfile
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.file_fuzzing import exercise


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--executor", default="numpy")
    options = parser.parse_args()
    outcomes: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.first, options.first + options.count):
            try:
                outcomes[exercise(random.Random(seed), Path(folder), options.executor)] += 1
            except Exception:
                outcomes["faults"] += 1
                print(f"seed {seed}: {traceback.format_exc(limit=-3)}", flush=True)
    print(dict(outcomes))
    return 1 if outcomes["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
