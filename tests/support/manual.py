"""The examples in the README and the manual."""

import linecache
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFUSED = "# Refused: "


def examples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def uses_torch(source):
    return re.search(r"\btorch\.|import torch", source) is not None


def run(source, namespace):
    filename = f"<example {hash(source)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return filename


def run_in_order(page, sources, capsys):
    """What one prints must follow it on the page."""
    namespace = {"__name__": "example"}
    for source in sources:
        if not source.startswith(REFUSED):
            run(source, namespace)
            if printed := capsys.readouterr().out:
                assert f"{source}```\n\n```text\n{printed}```" in page.read_text()
