"""Say what pictures show, with ResNet-18. It can first be fine-tuned on classes of your own.

python examples/image_classification.py photo.jpg [--fine-tune FOLDER]   # FOLDER has a subfolder for each class.
"""

import argparse
from pathlib import Path

import model_files
import numpy as np
from PIL import Image, ImageOps

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F
from dy2static.nn.utils import fold_batch_norm
from dy2static.static import InputSpec

MODEL = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # Its config.json names the ImageNet classes, which that of MODEL does not.
SIZE, CROP, BATCH = 224, 0.95, 16
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
INPUT_SPEC = [InputSpec([None, 3, SIZE, SIZE], "float32", "images")]
RENAMES = {r"conv(\d)": r"conv\1.0", r"bn(\d)": r"conv\1.1", "running_mean": "_mean", "running_var": "_variance"}


def conv_bn(inputs, outputs, size, stride=1):
    return nn.Sequential(nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=False), nn.BatchNorm2D(outputs))


class Block(nn.Layer):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1, self.conv2 = conv_bn(inputs, outputs, 3, stride), conv_bn(outputs, outputs, 3)
        self.downsample = None if stride == 1 else conv_bn(inputs, outputs, 1, stride)

    def forward(self, x):
        shortcut = x if self.downsample is None else self.downsample(x)
        return F.relu(self.conv2(F.relu(self.conv1(x))) + shortcut)


class ResNet18(nn.Layer):
    def __init__(self, classes, width=64):
        super().__init__()
        self.conv1 = conv_bn(3, width, 7, stride=2)
        self.layer1 = nn.Sequential(Block(width, width), Block(width, width))
        self.layer2 = nn.Sequential(Block(width, 2 * width, stride=2), Block(2 * width, 2 * width))
        self.layer3 = nn.Sequential(Block(2 * width, 4 * width, stride=2), Block(4 * width, 4 * width))
        self.layer4 = nn.Sequential(Block(4 * width, 8 * width, stride=2), Block(8 * width, 8 * width))
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.conv1(images)), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(axis=[2, 3]))


def load(name=MODEL):
    config = model_files.read_json(name, architecture="resnet18")
    with model_files.needed_settings(name):
        model = ResNet18(config["num_classes"], config["num_features"] // 8)
    model_files.load_weights(model, name, RENAMES, transposed=r"^fc\.weight")
    return model.eval()


def class_names(name):
    config = model_files.read_json(name)
    numbers = [str(number) for number in range(config["num_classes"])]
    if name == MODEL:
        labels = model_files.read_json(LABELS)["id2label"]
        return [labels[number] for number in numbers]
    return config.get("label_names") or [f"class {number}" for number in numbers]


def read_image(path):
    """The middle of a picture, as the model saw them in training: [3, SIZE, SIZE]."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # Pillow would clip these to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise model_files.InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    (width, height), side = image.size, CROP * min(image.size)
    middle = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    image = image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC, middle)
    return ((np.asarray(image, "float32") / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def read_batch(paths):
    return ds.to_tensor(np.stack([read_image(path) for path in paths]))


def find_classes(folder):
    """The pictures in each subfolder, by its name."""
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    classes = {}
    for path in sorted(Path(folder).glob("*/*")):
        if path.suffix.lower() in suffixes and not any(part.startswith(".") for part in path.parts[-2:]):
            classes.setdefault(path.parent.name, []).append(path)
    if len(classes) < 2:
        raise model_files.InputError(f"{folder} needs two or more subfolders with pictures, one for each class")
    return classes


def fine_tune(model, classes, epochs):
    """Give the model a new last layer and train all of it. Yields the mean loss of each epoch."""
    examples = [(path, label) for label, paths in enumerate(classes.values()) for path in paths]
    fresh = ds.ParamAttr(initializer=nn.initializer.Constant(0.0), learning_rate=10.0)  # It has the most to learn.
    model.fc = nn.Linear(model.fc.weight.shape[0], len(classes), fresh)
    # It stays in eval mode: a few pictures would spoil the statistics that batch norm learned from a million.
    optimizer = ds.optimizer.Momentum(0.01, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0))

    @ds.jit.to_static(input_spec=[*INPUT_SPEC, InputSpec([None], "int64")], full_graph=True)
    def step(images, labels):
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return loss.detach()

    for _ in range(epochs):
        total, order = 0.0, ds.randperm(len(examples)).tolist()
        for start in range(0, len(order), BATCH):
            paths, labels = zip(*(examples[index] for index in order[start : start + BATCH]), strict=True)
            total += float(step(read_batch(paths), ds.to_tensor(labels))) * len(labels)
        yield total / len(examples)


@model_files.one_line_errors()
def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pictures", nargs="+", metavar="PICTURE", help="a file to classify")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder (default: %(default)s)")
    parser.add_argument("--fine-tune", metavar="FOLDER", help="first learn the classes that are its subfolders")
    parser.add_argument("--epochs", type=model_files.count, default=10, help="of fine-tuning (default: 10)")
    parser.add_argument("--seed", type=int, default=0, help="for the order of fine-tuning (default: 0)")
    options = parser.parse_args(argv)
    for path in options.pictures:  # Before minutes go into training.
        read_image(path)

    classes = options.fine_tune and find_classes(options.fine_tune)
    model, names = load(options.model), list(classes or class_names(options.model))
    if classes:
        ds.seed(options.seed)
        for epoch, loss in enumerate(fine_tune(model, classes, options.epochs), 1):
            print(f"Epoch {epoch}: loss {loss:.4f}", flush=True)

    classify = ds.jit.to_static(fold_batch_norm(model), INPUT_SPEC, full_graph=True)
    for path in options.pictures:
        with ds.no_grad():
            shares, best = ds.topk(F.softmax(classify(read_batch([path])))[0], min(3, len(names)))
        print(path)
        for share, index in zip(shares.tolist(), best.tolist(), strict=True):
            print(f"{share:8.1%}  {names[index]}")


if __name__ == "__main__":
    main()
