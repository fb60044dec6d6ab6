"""Pictures of programs, read back from what Graphviz makes of them."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import dy2static as ds
from dy2static.ir import drawing
from support.eager import strict, tensor
from support.examples import image_classification

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def looping(x, w):
    while x.sum() < 10:
        x = (x * w).exp() if x.max() > 1 else x.sin() + 1
    return x.tanh().sum()


@pytest.fixture(scope="module")
def joint():
    f = strict(looping)
    f(tensor(), tensor())
    return f.concrete_program.partial_program.train_program


class Layout:
    """Each node's first line of text, with the titles of the clusters around it; and the edges between those."""

    def __init__(self, picture):
        made = subprocess.run(["dot", "-Tjson0"], input=picture.source.encode(), capture_output=True, check=True)
        assert not made.stderr
        graph = json.loads(made.stdout)
        clusters = [each for each in graph["objects"] if each["name"].startswith("cluster")]
        self.labels = {each["_gvid"]: each["label"].split("\\n") for each in graph["objects"] if "pos" in each}
        names = {number: label[0].partition("(")[0] for number, label in self.labels.items()}
        self.nodes = [
            (*(each["label"].partition(",")[0] for each in clusters if number in each.get("nodes", ())), name)
            for number, name in names.items()
        ]
        self.edges = [(names[each["tail"]], names[each["head"]]) for each in graph["edges"] if "style" not in each]


@needs_graphviz
def test_blocks_nest_in_their_regions(joint):
    layout = Layout(joint.draw())
    assert {
        ("x",),
        ("forward", "while", "if", "then", "exp"),
        ("forward", "while", "if", "else", "sin"),
        ("forward", "tanh"),
        ("seed", "fill_any_like"),
        ("backward", "for", "if", "else", "cos"),
    } < set(layout.nodes)
    assert {("w", "multiply"), ("multiply", "exp"), ("tanh", "reduce_sum"), ("reduce_sum", "output 0")} < set(
        layout.edges
    )
    ops = [each.type for each in joint.body.walk() if not each.blocks and each.type != "fill_constant"]
    assert sorted(path[-1] for path in layout.nodes if path[-1] in ops) == sorted(ops)


@needs_graphviz
@pytest.mark.parametrize("by", ["op", "call", "line"])
def test_a_whole_step_has_all_four_regions(by):
    layer = ds.nn.Linear(3, 2)
    optimizer = ds.optimizer.SGD(0.1, layer.parameters())

    @strict
    def step(x):
        layer(x).tanh().sum().backward()
        optimizer.step()

    step(ds.ones([4, 3]))
    regions = {path[0] for path in Layout(step.main_program.draw(by=by)).nodes if len(path) > 1}
    assert regions == {"forward", "seed", "backward", "after backward"}


@needs_graphviz
def test_the_seed_of_value_and_grad_is_marked(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    f = ds.value_and_grad(lambda x: x.sin().sum())
    f(ds.ones([3]))
    assert {("forward", "sin"), ("seed", "identity"), ("backward", "cos")} < set(Layout(f.main_program.draw()).nodes)


@needs_graphviz
@pytest.mark.cpu_only
def test_kernels_are_boxed_after_fusion():
    found = ds.jit.explain(strict(lambda x: x.exp().sin() @ x, backend="native"), ds.ones([4, 4]))
    nodes = Layout(found.programs[0].forward.draw()).nodes
    assert {("forward", "kernel", "exp"), ("forward", "kernel", "sin"), ("forward", "matmul")} < set(nodes)


@needs_graphviz
def test_a_real_model_is_drawn_call_by_call():
    model = strict(image_classification.ResNet18(10, 2))
    model(ds.ones([2, 3, 32, 32]))
    picture = model.forward.main_program.draw()
    layout = Layout(picture)
    names = [path[-1] for path in layout.nodes]
    assert (picture.by, names.count("batch_norm"), names.count("relu")) == ("call", 20, 17)
    assert [head for _, head in layout.edges].count("add") == 2 * 8  # Each block's shortcut.
    assert any("reads layer2[0].downsample[0].weight" in label for label in layout.labels.values())


@needs_graphviz
@pytest.mark.parametrize("by", ["op", "line"])
@pytest.mark.parametrize("name", ['a.b"] n9 [URL="x', "<b>a.</b> &amp; &#65;", "a.\\N\\l\\G\\", "größe.名前 {a|b}"])
def test_names_stay_plain_text(name, by):
    f = strict(lambda x: x + 1)
    f(tensor())
    f.main_program.body.params[0].name = name
    svg = ElementTree.fromstring(f.main_program.draw(by=by).rendered())
    assert any(name in each.text for each in svg.findall(".//{*}text"))
    assert not svg.findall(".//{*}a")


@needs_graphviz
def test_files_and_notebooks(joint, tmp_path):
    for suffix, start in {"png": b"\x89PNG", "PDF": b"%PDF", "svg": b"<?xml", "dot": b"digraph"}.items():
        joint.draw(tmp_path / f"-a graph.{suffix}")
        assert (tmp_path / f"-a graph.{suffix}").read_bytes().startswith(start)
    assert len(list(tmp_path.iterdir())) == 4
    assert joint._repr_svg_() == joint.draw()._repr_svg_() == (tmp_path / "-a graph.svg").read_text()


def test_a_notebook_falls_back_to_text_for_a_huge_program(joint, monkeypatch):
    monkeypatch.setattr(drawing, "_LARGE", 5)
    assert joint._repr_svg_() is None


def test_without_graphviz(joint, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "old.svg").write_text("old")
    with pytest.raises(RuntimeError, match="apt install graphviz"):
        joint.draw(tmp_path / "old.svg")
    assert (tmp_path / "old.svg").read_text() == "old" and joint._repr_svg_() is None
    assert joint.draw(tmp_path / "graph.dot").source == (tmp_path / "graph.dot").read_text()


def test_bad_arguments(joint):
    with pytest.raises(ValueError, match="must end in"):
        joint.draw("graph.txt")
    with pytest.raises(ValueError, match="`by` must be one of op, call, line"):
        joint.draw(by="layer")


def test_the_state_of_the_generator_is_named():
    f = strict(lambda x: x * ds.rand([1]), backend="numpy")
    f(tensor())
    assert {param.name for param in f.main_program.body.params} == {"x", "<random key>", "<random counter>"}


def test_a_line_shows_the_type_of_what_it_ends_with():
    f = strict(lambda x: (x[:, None] * x).sum(axis=0), backend="numpy")
    f(ds.ones([3]))
    assert "float32[3, 3]" in f.main_program.draw(by="op").source
    source = f.main_program.draw(by="line").source
    assert "float32[3, 3]" not in source and source.count("float32[3]") == 3  # The input, the line and the output.
