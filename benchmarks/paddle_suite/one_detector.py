"""One forward pass of a PaddleDetection model: `one_detector.py SIDE CHECKOUT MODEL FOLDER`.

The control leaves its weights and results in FOLDER. Our side loads those weights, and prints how far off it is.
"""

import importlib
import json
import sys
import types
from pathlib import Path

import confinement
import internals
import numpy as np
from detectors import MODELS, TOLERANCE

sys.path.append(str(Path(__file__).parents[1]))
import survey_checkouts

# Libraries and parts of PaddleDetection that only load data, draw or train.
survey_checkouts.ABSENT += ("pycocotools", "requests", "six", "ppdet.engine", "ppdet.data", "ppdet.metrics")
SIDE = 128


def build(checkout, name):
    sys.meta_path.insert(0, survey_checkouts.Absent())
    sys.modules["ppdet"] = types.ModuleType("ppdet")
    sys.modules["ppdet"].__path__ = [str(checkout / "ppdet")]
    for part in ("modeling", "optimizer"):  # They register what a configuration may name.
        importlib.import_module(f"ppdet.{part}")
    workspace = importlib.import_module("ppdet.core.workspace")
    file, settings = MODELS[name]
    config = workspace.load_config(str(checkout / "configs" / file))
    workspace.merge_config(settings)
    model = workspace.create(config.architecture)
    model.eval()
    model.export_nms = False  # PicoDet's switch is no part of its configuration.
    return model


def batch(paddle, seed=0):
    image = np.random.default_rng(seed).normal(size=(1, 3, SIDE, SIDE))
    arrays = {"image": image, "im_shape": [[SIDE, SIDE]], "scale_factor": [[0.5, 0.5]], "img_whwh": [[SIDE] * 4]}
    arrays |= {"pad_mask": np.ones((1, SIDE, SIDE)), "scale_factor_whwh": [[0.5] * 4], "ori_shape": [[2 * SIDE] * 2]}
    return {key: paddle.to_tensor(np.float32(array)) for key, array in arrays.items()}


def shake(paddle, model):
    """Many layers start at zero, and so would hide all before them. The norms' statistics become those of the image."""
    rng = np.random.default_rng(0)
    for each in model.parameters():
        if np.ptp(start := each.numpy()) == 0 and (each.trainable or start.ndim > 1):
            spread = 0.1 if start.ndim < 2 else 0.5 / np.sqrt(start.size / start.shape[0 if start.ndim > 2 else 1])
            each.set_value((start + rng.normal(0, spread, start.shape)).astype(start.dtype))

    def calibrate(norm, inputs):
        x = inputs[0].numpy()
        norm._variance.set_value(np.full(x.shape[1], x.var() + 1e-3, x.dtype))

    hooks = [each.register_forward_pre_hook(calibrate) for each in model.sublayers() if hasattr(each, "_variance")]
    model(batch(paddle))
    for hook in hooks:
        hook.remove()


def arrays_in(result):
    if isinstance(result, (dict, list, tuple)):
        return [
            array for each in (result.values() if isinstance(result, dict) else result) for array in arrays_in(each)
        ]
    return [] if result is None else [np.asarray(result)]


def distance(found, expected):
    """The largest error, as a share of the largest element of its column or array."""
    assert [(each.shape, each.dtype) for each in found] == [(each.shape, each.dtype) for each in expected]
    assert all(each.size and np.isfinite(each).all() for each in expected), "the control's result says nothing"
    pairs = [(np.float64(a), np.float64(b), 0 if b.ndim == 2 else None) for a, b in zip(found, expected, strict=True)]
    return float(np.max([(np.abs(a - b) / (np.abs(b).max(axis) + 1e-9)).max() for a, b, axis in pairs]))


def main(side, checkout, name, folder):
    confinement.confine()
    if side == "ours":
        importlib.import_module("dy2static.paddle_alias").install()
        internals.install()
    paddle = importlib.import_module("paddle")
    paddle.seed(0)
    model, weights, results = build(Path(checkout), name), f"{folder}/{name}.weights.npz", f"{folder}/{name}.npz"
    with paddle.no_grad():
        if side == "control":
            shake(paddle, model)
            np.savez(weights, **{key: each.numpy() for key, each in model.state_dict().items()})
            expected, other = (arrays_in(model(batch(paddle, seed))) for seed in (0, 1))
            if [each.shape for each in other] == [each.shape for each in expected]:
                assert distance(other, expected) > 10 * TOLERANCE, "the result hardly depends on the image"
            return np.savez(results, *expected)
        assert model.set_state_dict(dict(np.load(weights))) == ([], [])
        expected = list(np.load(results).values())
        for mode in ("eager", "converted"):
            run = model if mode == "eager" else paddle.jit.to_static(model, full_graph=True)
            print(json.dumps({mode: distance(arrays_in(run(batch(paddle))), expected)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
