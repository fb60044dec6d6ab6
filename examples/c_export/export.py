"""Train the demo language model briefly, and export its decoding loop to C.

python examples/c_export/export.py FOLDER
cd FOLDER && make main && ./main
"""

import argparse
import itertools
import shutil
import sys
from pathlib import Path

import dy2static as ds

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
import language_model as demo  # noqa: E402


def export(model, vocabulary, folder):
    def write(temperature):
        return demo.write_sentence(model, temperature)

    ds.jit.export_c(write, folder, [ds.static.InputSpec([], "float32")])
    (folder / "vocabulary.txt").write_text("".join(f"{word}\n" for word in vocabulary), "utf-8")
    if not (folder / "main.c").exists():  # It may have been edited since an earlier run.
        shutil.copy(HERE / "main.c", folder)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=demo.count, default=600, help="training steps (default: 600)")
    parser.add_argument("--hidden", type=demo.count, default=200, help="units in each layer (default: 200)")
    options = parser.parse_args(argv)

    ds.seed(0)
    vocabulary, words, _ = demo.load_corpus(demo.language_reference())
    model, update = demo.make_trainee(len(vocabulary), options.hidden)
    steps = demo.training_steps(ds.jit.to_static(model), demo.batches(words), ds.jit.to_static(update))
    *_, (loss, _) = itertools.islice(steps, options.steps)
    export(model, vocabulary, options.folder)
    print(f"Loss after {options.steps} steps: {loss:.2f}\nNext: cd {options.folder} && make main && ./main")


if __name__ == "__main__":
    main()
