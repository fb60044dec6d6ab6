"""Talking to tests/export_c/driver.c, a program that runs exported models."""

import numpy as np
import pytest

# By their values in model.h.
DTYPES = ["", "bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64", "", "bfloat16"]


class Failed(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Driver:
    def __init__(self, root, process):
        self.root, self.process = root, process

    def send(self, *words):
        print(*words, file=self.process.stdin, flush=True)

    def answer(self):
        status, rest = self.process.stdout.readline().rstrip("\n").split(" ", 1)
        if int(status):
            raise Failed(int(status), rest)
        tensors = [part.split() for part in rest.split("|")[1:]]
        return {
            name: np.frombuffer(bytes.fromhex(data[1:]), DTYPES[int(dtype)]).reshape(list(map(int, shape)))
            for name, dtype, *shape, data in tensors
        }

    def open(self, name):
        self.send("open", self.root / name / "model.weights")
        self.answer()

    def run_on_threads(self, threads, outputs, *inputs):
        words = ["run", threads, outputs, len(inputs)]
        for array in map(np.asarray, inputs):
            words += [DTYPES.index(array.dtype.name), array.ndim, *array.shape, array.nbytes, *array.tobytes()]
        self.send(*words)
        return [self.answer() for _ in range(threads)]

    def run(self, outputs, *inputs):
        return list(self.run_on_threads(1, outputs, *inputs)[0].values())

    def failure(self, *arguments):
        with pytest.raises(Failed) as failure:
            self.run(*arguments)
        return failure.value.status, str(failure.value)
