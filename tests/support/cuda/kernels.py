"""Compiling CUDA text: with the real NVRTC, and for the CPU through the shim."""

import ctypes
import functools
import os
import subprocess
import threading
from pathlib import Path

import numpy as np

from dy2static.executor import cache
from dy2static.ir.types import WIDENED

HERE = Path(__file__).parent
ARCHITECTURES = ("sm_80", "sm_90")
CUPY_OPTIONS = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space")  # It adds these to every kernel's.

try:
    import cupy as real_cupy

    real_cupy.cuda.nvrtc.getVersion()  # It can load NVRTC only while it is still the module named `cupy`.
except ImportError:
    if os.environ.get("DY2STATIC_TEST_NVRTC"):
        raise
    real_cupy = None

_one_grid_at_a_time = threading.Lock()


class CompileException(Exception):
    pass


def cubins(text, options):
    """The path of a cubin for each architecture."""
    nvrtc = real_cupy.cuda.nvrtc

    def build(architecture, folder):
        program = nvrtc.createProgram(text, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, (*options, *CUPY_OPTIONS, f"-arch={architecture}"))
            (folder / "cubin").write_bytes(nvrtc.getCUBIN(program))
        except nvrtc.NVRTCError:
            raise CompileException(nvrtc.getProgramLog(program)) from None
        finally:
            nvrtc.destroyProgram(program)
        return folder / "cubin"

    key = cache.digest(text, *options)
    return [cache.fetch(f"{name}-{key}.cubin", functools.partial(build, name)) for name in ARCHITECTURES]


def _library(text, *command):
    def build(folder):
        arguments = [*command, "-shared", "-fPIC", "-w", "-", "-o", folder / "shim.so", "-lm"]
        done = subprocess.run(arguments, input=text, capture_output=True, text=True, check=False)
        if done.returncode:
            raise CompileException(done.stderr)
        return folder / "shim.so"

    return str(cache.fetch(f"shim-{cache.digest(text, *command)}.so", build))


@functools.cache
def _scheduler():
    return ctypes.CDLL(_library((HERE / "shim.c").read_text(), "cc", "-O2", "-xc"), ctypes.RTLD_GLOBAL)


class ShimKernel:
    def __init__(self, text, name):
        _scheduler()
        source = f"{(HERE / 'shim.h').read_text()}{text}\nSHIM_EXPORT({name})\n"
        self.library = ctypes.CDLL(
            _library(source, "c++", "-std=c++17", "-O1", "-fwrapv", "-ffp-contract=off", "-xc++")
        )
        described = np.zeros((4096, 3), np.int32)
        count = self.library.shim_parameters(ctypes.c_void_p(described.ctypes.data))
        self.parameters = [(chr(form), chr(kind), size) for form, kind, size in described[:count].tolist()]

    def __call__(self, blocks, threads, arguments, buffer_at):
        """Runs in both thread orders, which must leave the same bytes. An array stands for its address."""
        assert len(arguments) == len(self.parameters), "the wrong number of arguments"
        held = [np.asarray(each) for each in arguments]
        words = np.array([_word(*each) for each in zip(self.parameters, arguments, held, strict=True)], np.uint64)
        written = []
        for (form, _, _), each in zip(self.parameters, arguments, strict=True):
            memory = buffer_at(each) if form != "n" and type(each) is int else each
            written += [memory] if form == "w" and memory is not None else []
        before, outcomes = [array.copy() for array in written], []
        for backwards in (False, True):
            for array, start in zip(written, before, strict=True):
                array[...] = start
            with _one_grid_at_a_time:
                given = self.library.shim_thread, ctypes.c_void_p(words.ctypes.data)
                finished = _scheduler().shim_launch(*given, blocks, threads, backwards)
            assert finished, "some threads wait at a barrier or a shuffle that others never reach"
            outcomes.append([array.tobytes() for array in written])
        assert outcomes[0] == outcomes[1], "the result depends on the order of the threads"


def _word(parameter, given, held):
    form, kind, size = parameter
    if type(given) is int:  # CuPy passes it as a `long long`.
        assert form != "n" or (kind, size) == ("i", 8), f"an int for {parameter}"
        return given % 2**64
    # Bools and narrow floats are held as unsigned integers.
    stored = "u" if given.dtype in (np.bool_, *WIDENED) else given.dtype.kind
    is_pointer = isinstance(given, np.ndarray)
    assert (is_pointer, stored, given.itemsize) == (form != "n", kind, size), f"{given.dtype} for {parameter}"
    return held.ctypes.data if is_pointer or size > 8 else int.from_bytes(given.tobytes(), "little")
