"""Compare many generated programs, converted, with eager mode.

    python benchmarks/generated_programs.py [--count N] [--seed S] [--executor NAME] [--numpy | --effects | --cut]

Each distinct program runs on several inputs. One that differs is printed, and the exit status is then 1.
"""

import argparse
import collections
import gc
import itertools
import pathlib
import sys
import time

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "tests"))

from support import cut_programs, effect_programs, numpy_programs, program_check, program_strategy


def distinct_programs(program_from, first_seed):
    seen = set()
    for seed in itertools.count(first_seed):
        if (source := program_from(seed)) not in seen:
            seen.add(source)
            yield seed, source


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program; the next ones count up from it")
    parser.add_argument("--executor", choices=["numpy", "native"], default="numpy")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--numpy", action="store_true", help="programs on NumPy's arrays and views, not on tensors")
    kinds.add_argument("--effects", action="store_true", help="programs that write, print, call Python and raise")
    kinds.add_argument("--cut", action="store_true", help="NumPy programs with lines that cannot be compiled")
    options = parser.parse_args()
    kind = (
        effect_programs
        if options.effects
        else numpy_programs
        if options.numpy
        else cut_programs
        if options.cut
        else None
    )
    check = (kind or program_check).check
    programs = distinct_programs((kind or program_strategy).program_from, options.seed)
    gc.freeze()  # Collecting garbage would otherwise take much of the time.
    gc.set_threshold(20_000)
    verdicts, refusals = collections.Counter(), collections.Counter()
    reruns, started = 0, time.perf_counter()
    for done, (seed, source) in enumerate(itertools.islice(programs, options.count), 1):
        verdict = check(source, options.executor)
        verdicts[verdict.kind] += 1
        reruns += verdict.reruns
        if verdict.kind == "refused":
            refusals[verdict.detail] += 1
        elif verdict.kind == "different":
            print(f"Seed {seed} differs: {verdict.detail}\n{source}", flush=True)
        if done % 1000 == 0:
            print(f"{done} done: {dict(verdicts)}", file=sys.stderr, flush=True)
    print(f"{options.count} programs on the {options.executor} executor, in {time.perf_counter() - started:.0f} s")
    print(f"equal      {verdicts['equal']}")
    print(f"refused    {verdicts['refused']}")
    for kind, count in refusals.most_common():
        print(f"  {count:6}  {kind}")
    print(f"different  {verdicts['different']}")
    print(f"{reruns} calls raised in the program, as eager mode does, and were made again eagerly")
    return int(verdicts["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
