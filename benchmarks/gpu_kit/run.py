"""Run the kit's parts on this machine's GPU, the most telling first, and write a report. It needs no network."""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

KIT = Path(__file__).resolve().parent
PYTEST = f"-m pytest -q -p no:cacheprovider --tb=short -n {min(os.cpu_count() or 1, 8)} --dist worksteal"
PARTS = {
    "executor": f"{PYTEST} tests/cuda",
    "small-steps": "benchmarks/gpu.py --only small_mlp,norm_gelu,adaptive_ode,sinkhorn",
    "large-steps": "benchmarks/gpu.py --only padding_rnn,transformer,resnet",
    "kernels": f"{PYTEST} tests/executor/test_compiled_primitives.py tests/executor/test_fusion.py",
    "conformance": "../shared/conformance/run.py --mode static",
    "ops": f"{PYTEST} tests/autograd/test_converted_op_table.py",
    "arrays": f"{PYTEST} tests/ndarray/test_numpy_elsewhere.py tests/runtime/test_arrays_with_tensors.py -k 'not onnx'",
    "layers": f"{PYTEST} tests/amp tests/nn tests/optimizer tests/models -k 'not onnx'",
    "tensors": f"{PYTEST} tests/tensor tests/backward tests/transformations",
}
TAIL = 40  # Lines of each log that the report repeats.


def environment(stand_in):
    paths = [KIT / "project", KIT / "project" / "tests", KIT / "packages" / "{}.{}".format(*sys.version_info)]
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    device = {"DY2STATIC_TEST_DEVICE": "double" if stand_in else "gpu"}
    return os.environ | device | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def command_for(name, stand_in):
    arguments = shlex.split(PARTS[name])
    if stand_in and name.endswith("steps"):
        arguments += ["--device", "cpu"]
    return [sys.executable, *["-m", "support.cuda"] * (stand_in and name == "conformance"), *arguments]


def outcome_of(name, options):
    command, log = command_for(name, options.stand_in), (options.out / f"{name}.log").open("w")
    how = {"cwd": KIT / "project", "env": environment(options.stand_in), "start_new_session": True}
    with log, subprocess.Popen(command, stdout=log, stderr=log, **how) as process:
        try:
            return "FAILED" if process.wait(options.seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "UNFINISHED"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def machine(stand_in):
    if stand_in:
        return "A stand-in for CuPy, on the CPU. Nothing here ran on a GPU."
    shown = subprocess.run([sys.executable, "-c", "import cupy; cupy.show_config()"], capture_output=True, text=True)
    return shown.stdout + shown.stderr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), help="the folder for the report and the logs")
    parser.add_argument("--seconds", type=float, default=520, help="after which a part is stopped")
    parser.add_argument("--stand-in", action="store_true", help="try the kit without a GPU; needs g++")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {', '.join(sorted(unknown))}")
    options.out.mkdir(parents=True, exist_ok=True)
    report, outcomes = options.out / "report.md", []
    with report.open("a") as file:  # Each part is added as it ends, so that several runs make one report.
        file.write(f"# Machine\n\n```\n{machine(options.stand_in).strip()}\n```\n\n")
        for name in options.parts or PARTS:
            start = time.monotonic()
            outcomes.append(outcome_of(name, options))
            print(heading := f"{name}: {outcomes[-1]} in {time.monotonic() - start:.0f} s", flush=True)
            tail = (options.out / f"{name}.log").read_text(errors="replace").splitlines()[-TAIL:]
            file.write("\n".join([f"## {heading}", "", "```", *tail, "```", "", ""]))
            file.flush()
    print(f"The report is in {report}.")
    return set(outcomes) != {"passed"}


if __name__ == "__main__":
    sys.exit(main())
