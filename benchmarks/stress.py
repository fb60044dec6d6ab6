"""Stress converted functions with threads that share their data, and with interrupts at random moments.

    python benchmarks/stress.py [--seconds 120] [--seed 0] [--executor native|numpy|none] [--only NAME]

`--executor none` runs the undecorated functions. A round that fails is printed, and the exit status is then 1.
"""

import argparse
import collections
import itertools
import pathlib
import random
import sys
import time
import traceback

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "tests"))

from support import stress


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--executor", choices=["native", "numpy", "none"], default="native")
    parser.add_argument("--only", choices=[each.__name__ for each in stress.ROUNDS])
    options = parser.parse_args()
    rng, end = random.Random(options.seed), time.monotonic() + options.seconds
    convert = (lambda function: function) if options.executor == "none" else stress.converter(options.executor, rng)
    done, failed = collections.Counter(), collections.Counter()
    for each in itertools.cycle(each for each in stress.ROUNDS if options.only in (None, each.__name__)):
        if time.monotonic() > end:
            break
        done[each.__name__] += 1
        try:
            each(convert, rng)
        except Exception:
            failed[each.__name__] += 1
            traceback.print_exc()
    for name, count in done.items():
        print(f"{name:26} {count:6} rounds, {failed[name]} failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
