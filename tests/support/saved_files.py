"""Saved models written by hand, with valid checksums, as an attacker could write them."""

import json

import numpy as np

import dy2static as ds
from dy2static import files
from dy2static.export import archive


def description_of(program, inputs, outputs, **fields):
    variant = {
        "modes": ["train", "eval"],
        "program": program,
        "state": [],
        "result": ["list", [["tensor", i] for i in range(outputs)]],
        "updates": [],
    }
    return {
        "name": "handmade",
        "training": False,
        "arguments": [[f"x{i}", ["tensor", i]] for i in range(inputs)],
        "inputs": [f"x{i}" for i in range(inputs)],
        "state": [],
        "variants": [variant | fields],
    }


def load_description(folder, description, arrays=None):
    text = description if isinstance(description, str) else json.dumps(description)
    archive.write(folder / "handmade.d2s", text, arrays or {})
    return ds.jit.load(folder / "handmade")


def load_program(folder, program):
    """Each parameter is an argument, and the result is the list of what it yields."""
    lines = program.strip().splitlines()
    return load_description(folder, description_of(program, lines[0].count("%"), lines[-2].count("%")))


def read_arrays(path):
    with files.ArrayFile(path) as file:
        return {name: file.read(name) for name in file.names}, file.metadata


def contents_of(path):
    arrays, metadata = read_arrays(path)
    return json.loads(metadata["dy2static.model"]), arrays


def index(value):
    return np.array(value, "int64")
