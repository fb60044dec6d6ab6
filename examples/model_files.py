"""Reading the files of a pretrained model, from the Hugging Face hub or from a folder."""

import argparse
import contextlib
import json
import re
import sys
from pathlib import Path

import huggingface_hub
import tokenizers

import dy2static as ds


class InputError(Exception):
    """Something that the user gave cannot be used."""


@contextlib.contextmanager
def one_line_errors():
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {str(error).strip().splitlines()[0]}")


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def check_text(text):
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{text!r} is not UTF-8 text") from None
    return text


def find(model, filename):
    """The path of one file of `model`, which is a folder or a name on the hub."""
    if Path(model).is_dir():
        if not (path := Path(model, filename)).is_file():
            raise InputError(f"the folder {model} has no {filename}")
        return path
    try:
        return Path(huggingface_hub.hf_hub_download(model, filename))
    except Exception as error:  # The hub's errors have no common base.
        raise InputError(f"{model} is not a folder, and the hub did not give its {filename}: {error}") from None


def read_json(model, filename="config.json", **expected):
    """The settings in a file. `expected` holds those that the example's code takes for granted."""
    try:
        settings = dict(json.loads(find(model, filename).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"the {filename} of {model} is damaged: {error}") from None
    for key, value in expected.items():
        if settings.get(key) != value:
            raise InputError(f"{model} has the {key} {settings.get(key)!r}, but this example needs {value!r}")
    return settings


@contextlib.contextmanager
def needed_settings(model):
    try:
        yield
    except KeyError as error:
        raise InputError(f"the config.json of {model} lacks {error}") from None


def load_weights(layer, model, renames, transposed=None):
    """Give every tensor of `layer` its value. `renames` maps patterns in the file's names to the layer's names.

    `transposed` matches the layer's names for matrices that the file holds as [outputs, inputs].
    """
    try:
        weights = {}
        for name, value in ds.load(find(model, "model.safetensors")).items():
            for pattern, replacement in renames.items():
                name = re.sub(pattern, replacement, name)
            weights[name] = ds.t(value) if transposed and re.search(transposed, name) else value
        if missing := [name for name in layer.state_dict() if name not in weights]:
            raise ValueError(f"nothing in it is {missing[0]}")
        layer.set_state_dict({name: weights[name].astype(own.dtype) for name, own in layer.state_dict().items()})
    except ValueError as error:
        raise InputError(f"the model.safetensors of {model} cannot be used: {error}") from None


def load_tokenizer(model, max_length=None):
    """One that never pads, and cuts texts only at `max_length`."""
    cut = max_length and {"max_length": max_length, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    settings = read_json(model, "tokenizer.json") | {"padding": None, "truncation": cut}
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # A step since version 1.
    except Exception as error:  # Before version 1 it raises nothing narrower.
        raise InputError(f"the tokenizer.json of {model} is damaged: {error}") from None
