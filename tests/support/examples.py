"""The pretrained examples, which import their neighbour `model_files` as scripts do, and pictures to give them."""

import importlib
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

sys.path.append(str(Path(__file__).parents[2] / "examples"))
model_files, text_generation, sentence_embeddings, image_classification = map(
    importlib.import_module, ["model_files", "text_generation", "sentence_embeddings", "image_classification"]
)


def draw_classes(folder, count):
    """A subfolder of discs and one of stripes, in random sizes and colours. Returns the files, by class."""
    random, files = np.random.default_rng(0), {"discs": [], "stripes": []}
    for name, paths in files.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            size, colour = random.integers(200, 320, 2).tolist(), tuple(random.integers(0, 160, 3).tolist())
            pen = ImageDraw.Draw(image := Image.new("RGB", size, "white"))
            if name == "discs":
                pen.circle([size[0] / 2, size[1] / 2], int(random.integers(30, 90)), colour)
            else:
                for x in range(0, size[0], int(random.integers(16, 32))):
                    pen.line([x, 0, x, size[1]], colour, 8)
            paths.append(folder / name / f"{number}.png")
            image.save(paths[-1])
    return files
