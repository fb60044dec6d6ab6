"""examples/image_classification.py against the ResNet of transformers."""

import re

import numpy as np
import pytest
import torch

import dy2static as ds
from dy2static.nn.utils import fold_batch_norm
from support import torch_models
from support.examples import draw_classes
from support.examples import image_classification as example


def test_the_folded_model_gives_the_reference_logits_at_batch_1_and_16(tmp_path):
    pictures = draw_classes(tmp_path, 8)
    model, images = example.load(), example.read_batch([*pictures["discs"], *pictures["stripes"]])
    folded = ds.jit.to_static(fold_batch_norm(model), example.INPUT_SPEC, backend="native", full_graph=True)
    assert not [layer for layer in folded.sublayers() if isinstance(layer, ds.nn.BatchNorm2D)]
    with torch.no_grad(), ds.no_grad():
        expected = torch_models.ResNet18()(torch.tensor(images.numpy())).numpy()
        for run, count in [(folded, 1), (folded, 16), (model, 1)]:
            np.testing.assert_allclose(run(images[:count]).numpy(), expected[:count], rtol=0, atol=1e-3)
    assert folded.forward.get_traced_count() == 1


def test_the_classes_have_their_imagenet_names():
    names = example.class_names(example.MODEL)
    assert (len(names), names[1].split(",")[0], names[954]) == (1000, "goldfish", "banana")


def test_fine_tuning_lowers_the_loss_and_classifies_unseen_pictures(tmp_path, capsys):
    pictures = draw_classes(tmp_path, 6)
    unseen = [str(path.rename(tmp_path / f"{name}{path.name}")) for name in pictures for path in pictures[name][:2]]
    example.main([*unseen, "--fine-tune", str(tmp_path), "--epochs", "4"])
    output = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[0] == pytest.approx(np.log(2), abs=1e-3)
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 2
    assert re.findall(r"png\n.*%  (\w+)", output) == ["discs", "discs", "stripes", "stripes"]
