"""`Tensor.shape` as Paddle's `Size`, and bool arrays in which true is some other byte than 1."""

import json
import pickle

import numpy as np
import pytest

import dy2static as ds
from dy2static.static import InputSpec


def shape_facts(x):
    shape, grown = x.shape, [7]
    alias = grown
    grown += shape
    chosen = shape if x.sum() > 0 else (x.T * 1).shape
    edited = x.shape
    if x.sum() > 0:
        edited[1] = -1
    return [
        *(shape == (2, 3), shape == [2, 3], (2, 3) == shape, [2, 3] == shape),  # noqa: SIM300
        *(shape != (2, 3), shape != [2, 3], shape == (2,), shape == 6, shape[1:] == (3,), shape in [(1,), (2, 3)]),
        *(shape + (1,) == (2, 3, 1), (1,) + shape == [1, 2, 3], [1] + shape, shape * 2 == (2, 3, 2, 3)),  # noqa: RUF005
        *(alias, shape.numel(), isinstance(shape, list), chosen == (2, 3), edited == (2, -1), f"{shape}", shape),
        ds.ones(chosen).shape,
    ]


def test_a_shape_equals_a_tuple_and_a_list():
    facts = shape_facts(ds.ones([2, 3]))
    assert facts[:10] == [True] * 4 + [False] * 4 + [True] * 2
    assert facts[10:] == [True, True, [1, 2, 3], True, [7, 2, 3], 6, True, True, True, "[2, 3]", (2, 3), (2, 3)]
    with pytest.raises(TypeError, match="unhashable"):
        hash(ds.ones([2]).shape)


@pytest.mark.parametrize("spec", [None, [InputSpec([None, None])]])
def test_a_shape_is_the_same_when_converted(spec):
    converted = ds.to_static(shape_facts, spec, backend="numpy", full_graph=True)
    for x in (ds.ones([2, 3]), -ds.ones([2, 3]), ds.ones([4, 3]), -ds.ones([3, 2])):
        found, expected = converted(x), shape_facts(x)
        assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


def test_a_shape_can_be_stored(tmp_path):
    shape = ds.ones([2, 3]).shape
    ds.save({"shape": shape}, tmp_path / "file")
    assert ds.load(tmp_path / "file")["shape"] == json.loads(json.dumps(shape)) == pickle.loads(pickle.dumps(shape))


BYTES = np.tile(np.array([255, 0, 2, 1, 128], np.uint8), 9)
MASK = BYTES.view(bool)


def counts(mask):
    return [mask.sum(), (~mask).sum(), (mask * 1.5).sum(), (mask == mask[::-1]).sum(), (mask & mask[::-1]).sum()]


def from_the_host():
    return counts(ds.jit.host_call(lambda: MASK, returns=InputSpec([45], "bool")))


def test_any_byte_but_zero_is_true(executor):
    expected, counted = counts(BYTES != 0), ds.to_static(counts, full_graph=True)
    assert counted(MASK) == ds.to_static(lambda x: counts(MASK & x), full_graph=True)(np.array(True)) == expected
    assert ds.to_static(lambda x: x * 1.5 + ~x)(MASK[:1].reshape(())) == 1.5
    for tensor in (ds.to_tensor(MASK), ds.from_dlpack(MASK)):
        assert [each.item() for each in (*counts(tensor), *counted(tensor))] == expected * 2
    assert [each.item() for each in ds.to_static(from_the_host, full_graph=True)()] == expected
    assert BYTES[:5].tolist() == [255, 0, 2, 1, 128]


def test_an_export_stores_one_for_true(tmp_path):
    def masked(x):
        return counts((x > 0) ^ MASK)

    x = np.zeros(45)
    ds.jit.save(masked, tmp_path / "model", [x])
    assert [each.item() for each in ds.jit.load(tmp_path / "model")(x)] == counts(BYTES != 0)
    onnxruntime = pytest.importorskip("onnxruntime")
    ds.onnx.export(masked, tmp_path / "model", [x])
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x}) == counts(BYTES != 0)
