"""The layout of docs/architecture.md, held against every import and class of the package."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

from speakgr.utils.sequences import grouped

ROOT = Path(__file__).parents[1]
CORE = ["sids", "losses", "controller", "decoding"]


def modules_in(half):
    """Return the path of each module under `lib` or `lab`, by the name that imports it."""
    found = {}
    for path in (ROOT / half).rglob("*.py"):
        name = ".".join(path.relative_to(ROOT / half).with_suffix("").parts)
        found[name.removesuffix(".__init__")] = path
    return found


LIB = modules_in("lib")
LAB = modules_in("lab")
MODULES = LIB | LAB


def parse(path):
    return ast.parse(path.read_text(encoding="utf-8"))


def imported(path, modules=MODULES):
    """Yield those of `modules` that a file imports, in functions and for annotations too."""
    for node in ast.walk(parse(path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                name = submodule if submodule in modules else node.module
                if name in modules:
                    yield name


def rows_of(heading):
    """Return the names in the first column of the table under `heading`, row by row."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    section = page.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"(?m)^\|([^|]*)\|", section)
    return [names for cell in cells if (names := re.findall(r"`(\w+)`", cell))]


def entry_of(module):
    """Return `model` for speakgr.model.network, and `speakgr_bench` for each of its modules."""
    return module.removeprefix("speakgr.").partition(".")[0]


def test_the_manual_lists_every_entry_and_the_core_first():
    library = [name for row in rows_of("The library") for name in row]
    lab = [name for row in rows_of("The lab") for name in row]
    assert library[:4] == CORE
    assert set(library) == set(map(entry_of, LIB))
    assert set(lab) == set(map(entry_of, LAB))


def test_a_module_imports_only_from_its_own_row_and_those_above():
    rows = rows_of("The library") + rows_of("The lab")
    row_of = {name: number for number, row in enumerate(rows) for name in row}
    for module, path in MODULES.items():
        for other in imported(path):
            assert entry_of(module) not in CORE, (module, other)
            assert row_of[entry_of(other)] <= row_of[entry_of(module)], (module, other)


def test_there_is_no_import_circle():
    def needs(module):
        """Yield what a module imports, and each package but its own that Python runs on the way."""
        for other in imported(MODULES[module]):
            yield other
            package = other.rpartition(".")[0]
            if package in MODULES and not f"{module}.".startswith(f"{package}."):
                yield package

    graph = {module: set(needs(module)) for module in MODULES}
    assert "speakgr.model.adapter" in graph["speakgr.model.network"]
    TopologicalSorter(graph).prepare()  # raises an error that lists the circle


def type_names(path):
    """Yield the names of a module's classes and type aliases."""
    for node in parse(path).body:
        if isinstance(node, ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            is_type_variable = ast.unparse(node.value).startswith(("TypeVar(", "ParamSpec("))
            if re.fullmatch(r"[A-Z]+[a-z]\w*", name) and not is_type_variable:
                yield name


def test_a_class_or_type_alias_has_one_meaning():
    homes = grouped((name, module) for module, path in MODULES.items() for name in type_names(path))
    assert homes["Step"] == ["speakgr.methods.base"]
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_the_librarys_tests_use_nothing_of_the_lab():
    helpers = {path.stem: path for path in (ROOT / "tests").glob("*.py")}
    conftest = parse(ROOT / "tests/conftest.py")
    lab_fixtures = {"smoke_run", "smoke_course"}
    assert not [node for node in conftest.body if ast.unparse(node).startswith("from speakgr")]
    for path in (ROOT / "tests/lib").rglob("*.py"):
        for file in {path, *(helpers[name] for name in imported(path, helpers))}:
            assert not LAB.keys() & set(imported(file)), file
        arguments = {node.arg for node in ast.walk(parse(path)) if isinstance(node, ast.arg)}
        assert not arguments & lab_fixtures, path


def test_the_library_imports_with_the_lab_hidden():
    # Without `site`, no .pth file can put the lab back on the path.
    path = [entry for entry in sys.path if not Path(entry, "speakgr").is_dir()]
    code = f"""
import sys
sys.path[:] = {[str(ROOT / "lib"), *path]!r}
import importlib.util
assert importlib.util.find_spec("speakgr.config") is None
import {", ".join(LIB)}
"""
    subprocess.run([sys.executable, "-S", "-c", code], check=True)
