"""The two storeys of docs/architecture.md, held against every import of the package."""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "lib/speakgr"
CORE = {"sids", "losses", "controller", "decoding"}


def storey(heading):
    """The names in the first column of the table under `heading`, in order."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    section = page.partition(f"## {heading}")[2].partition("\n## ")[0]
    return re.findall(r"`(\w+)`", " ".join(re.findall(r"(?m)^\|([^|]*)\|", section)))


def imported(path):
    """Our top-level modules that it imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name.split(".")[1] for name in names if name.startswith("speakgr."))


def test_a_module_imports_only_those_above_it():
    order = ["__version__", *storey("The library"), *storey("The lab")]
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("__*__.py")):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = [] if own in CORE else order[: order.index(own) + 1]
        if own == "correction":  # a part of `model`, under the name that users know
            allowed.append("model")
        assert set(imported(path)) <= set(allowed), path


def test_importing_the_methods_loads_nothing_of_the_lab():
    code = "import speakgr.methods, speakgr.training.loop, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("speakgr.")}
    assert "methods" in ours and ours <= set(storey("The library"))
    assert not {"plotly", "datasets", "papermill"} & set(loaded)
