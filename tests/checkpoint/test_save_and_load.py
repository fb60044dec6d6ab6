"""`ds.save` and `ds.load`: what they keep, the other formats that they read, and bad files."""

import collections
import json
import math
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import dy2static as ds
from dy2static.files import write_arrays
from support.saved_files import read_arrays


def described(value):
    """Equal only for values of the same types, order and bits."""
    if isinstance(value, (ds.Tensor, np.ndarray, np.generic)):
        array = np.array(value)
        return type(value).__name__, array.dtype.name, array.shape, array.tobytes()
    if isinstance(value, (dict, list, tuple)):
        return type(value).__name__, [described(each) for each in (value.items() if isinstance(value, dict) else value)]
    return type(value).__name__, repr(value)


def version_1_state():
    return {
        "model": collections.OrderedDict(weight=ds.to_tensor([[1.5, -2.0]]), count=ds.to_tensor(7)),
        "plain": [None, True, 2**70, 0.1, -0.0, math.inf, math.nan, "naïve", b"\0\xff", (1, ("a",))],
        (3, None): {0: np.array([True, False]), 1: np.float16(0.5)},
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.ckpt"


def test_a_file_of_version_1_loads_for_ever():
    assert described(ds.load(Path(__file__).parent / "version_1.ckpt")) == described(version_1_state())


@pytest.mark.parametrize(
    "make",
    [
        version_1_state,
        dict,
        lambda: ds.ones([0, 3]),
        lambda: [ds.ones([2], dtype) for dtype in ("bool", "uint8", "int8", "int32", "int64", "float16", "float64")],
        lambda: ds.arange(6).reshape([2, 3]).transpose([1, 0])[::2],
        lambda: {"a.b": ds.ones([1]), "a": {"b": ds.zeros([1])}, "__metadata__": ds.ones([2]), "\ud800": ds.ones([3])},
        lambda: {1: ds.ones([1]), "1": ds.zeros([1]), "": ds.ones([2]), "tensor": {"tuple": "float"}},
    ],
)
def test_state_comes_back_as_it_was(path, make):
    ds.save(make(), path)
    assert described(ds.load(path)) == described(make())


def test_other_tools_read_a_flat_state_and_tied_weights_are_stored_once(tmp_path):
    weight = ds.to_tensor([1.0, 2.0], stop_gradient=False)
    ds.save({"in.weight": weight, "out.weight": weight}, path := str(tmp_path / "new/folder/model.pdparams"))
    assert {name: array.tolist() for name, array in safetensors.numpy.load_file(path).items()} == {"in.weight": [1, 2]}
    state = ds.load(path)
    assert state["in.weight"] is state["out.weight"]
    assert type(ds.load(path, return_numpy=True)["out.weight"]) is np.ndarray


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    ds.save(1, path)
    endless = []
    endless.append(endless)
    for state, error, complaint in [
        ({"a": [ds.nn.Linear(1, 1)]}, TypeError, r"obj\['a'\]\[0\], which is a Linear; save its state_dict"),
        (np.array(["text"]), TypeError, "an array of <U4"),
        (endless, ValueError, "contains itself"),
    ]:
        with pytest.raises(error, match=complaint):
            ds.save(state, path)
    with pytest.raises(TypeError, match="does not support use_binary_format"):
        ds.save(2, path, use_binary_format=True)
    with pytest.raises(ds.ConversionError, match=r"`ds\.save` cannot be traced"):
        ds.to_static(lambda: ds.save(2, path), full_graph=True)()
    assert (ds.load(path), list(path.parent.iterdir())) == (1, [path])


def test_plain_safetensors_with_bfloat16(path):
    header = {
        "brain": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]},
        "short": {"dtype": "I16", "shape": [], "data_offsets": [6, 8]},
    }
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes.fromhex("803f 20c0 807f 0500"))
    expected = {"brain": np.array([1, -2.5, np.inf], "float32"), "short": np.array(5, "int16")}
    assert described(ds.load(path, return_numpy=True)) == described(expected)
    with pytest.raises(ValueError, match="holds int16, which no tensor can; pass return_numpy"):
        ds.load(path)


def test_no_cut_or_changed_byte_goes_unnoticed(path):
    ds.save(state := {"w": ds.to_tensor([[1.0, 2.0]]), "epoch": 3}, path)
    whole = path.read_bytes()
    for i in range(len(whole)):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"state\.ckpt is (not a|truncated|corrupted|a checkpoint of)"):
                ds.load(path)
    path.write_bytes(whole)
    assert described(ds.load(path)) == described(state)


def test_a_later_version_asks_for_an_upgrade(path):
    ds.save({}, path)
    write_arrays(path, {}, read_arrays(path)[1] | {"checkpoint_version": "2"})
    with pytest.raises(ValueError, match=r"version 2.*upgrade"):
        ds.load(path)


class Reduced:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_in_paddles_layout(path, protocol):
    weight = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    state = {
        "weight": weight,
        "brain": np.array([0x3F80], "uint16"),
        "nested": collections.OrderedDict(bias=Reduced(tuple, (("linear_0.b_0", np.zeros(0)),)), best=np.float64(2)),
        "big@@.0": np.arange(3),
        "big@@.1": np.arange(3, 4),
        "UnpackBigParamInfor@@": {"big": {"OriginShape": (2, 2), "slices": ["big@@.0", "big@@.1"]}},
        "StructuredToParameterName@@": {"weight": "linear_0.w_0"},
    }
    path.write_bytes(pickle.dumps(state, protocol))
    assert described(ds.load(path)) == described(
        {
            "weight": ds.arange(6, dtype="float32").reshape([2, 3]),
            "brain": ds.ones([1]),
            "nested": collections.OrderedDict(bias=ds.zeros([0], "float64"), best=np.float64(2)),
            "big": ds.arange(4).reshape([2, 2]),
        }
    )


def test_a_pickle_runs_no_code(path, capsys):
    for content, complaint in [
        (Reduced(print, ("ran",)), "holds 'builtins.print'"),
        (Reduced(sys.exit, ()), "holds 'sys.exit'"),
        (np.array([None]), "an array of dtype '|O"),
        ([np.dtype], "holds a function"),
        (Reduced(np.ndarray, ((2**40,),)), "corrupted"),
    ]:
        path.write_bytes(pickle.dumps({"x": content}))
        with pytest.raises(ValueError) as caught:
            ds.load(path)
        assert complaint in str(caught.value)
    assert not capsys.readouterr().out


def test_a_cut_pickle_is_called_so(path):
    whole = pickle.dumps({"weight": np.ones(2)})
    for length in range(2, len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            ds.load(path)


def test_a_pickled_uint16_is_bfloat16_only_as_a_tensor(tmp_path):
    bits = np.array([0x3F80, 0xC000], "uint16")
    (path := tmp_path / "data.pdparams").write_bytes(pickle.dumps({"deep": [bits], "count": np.uint16(7)}, 4))
    as_arrays, as_tensors = ds.load(path, return_numpy=True), ds.load(path)
    np.testing.assert_array_equal(as_arrays["deep"][0], bits, strict=True)
    np.testing.assert_array_equal(as_tensors["deep"][0].numpy(), np.array([1, -2], "float32"), strict=True)
    assert repr(as_arrays["count"]) == repr(as_tensors["count"]) == repr(np.uint16(7))


def test_a_bool_array_whose_true_is_not_one_comes_back(tmp_path):
    ds.save(np.array([0, 255, 1], "uint8").view(bool), tmp_path / "mask")
    assert ds.load(tmp_path / "mask").tolist() == [False, True, True]
