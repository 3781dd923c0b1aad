"""Take checksums of whole modules, and of the modules of speakgr that can change a result.

They are taken of syntax trees, so comments, docstrings, annotations, layout and Python's version
play no part.
"""

import ast
import dis
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import psutil

from speakgr import losses
from speakgr.data.checksums import checksum
from speakgr.errors import UserError

# The library's half of the package and the lab's. A wheel installs both into one folder.
HALVES = {Path(losses.__file__).parent, Path(__file__).parents[1]}
# These only start a run or show one, and the last two are a wheel's data. All else counts.
CANNOT_CHANGE_A_RESULT = {
    "cli", "course", "headless", "pages", "report", "serving", "tables", "bundled", "notebooks",
}  # fmt: skip
# In a field's annotation, these change what its class does.
FIELD_KINDS = {"Annotated", "ClassVar", "InitVar", "KW_ONLY"}
RESTART = "{} was edited after Python had loaded it. Restart Python, or the notebook's kernel."
STARTED = psutil.Process().create_time()

# By the id of a loaded module's spec: the spec, so that the id stays its own, and the checksum
# that its file had at first. Reloading a module gives it a new spec.
_first_seen: dict[int, tuple[object, str]] = {}


def library_checksum() -> str:
    """Return one checksum of all the modules of speakgr that can change a result."""
    files = {}
    for half in HALVES:
        for path in half.rglob("*.py"):
            name = path.relative_to(half).with_suffix("")
            is_module = all(map(str.isidentifier, name.parts))  # and not an editor's backup
            if is_module and name.parts[0] not in CANNOT_CHANGE_A_RESULT:
                files[name.as_posix()] = str(path)
    counted = set(files.values())
    for owner in speakgr_namespaces():
        for value in vars(owner).values():
            if isinstance(value, FunctionType) and value.__code__.co_filename in counted:
                first_line(value.__code__)  # refuses a function that its file no longer holds
    found = file_checksums(counted)
    return checksum([[name, found[files[name]]] for name in sorted(files)])


def speakgr_namespaces() -> Iterator[ModuleType | type]:
    """Yield each loaded module of speakgr, and each class that one of them defines."""
    for name, module in list(sys.modules.items()):
        if name.startswith("speakgr."):
            yield module
            values = list(vars(module).values())
            yield from (one for one in values if inspect.isclass(one) and one.__module__ == name)


def file_checksums(files: Iterable[str]) -> dict[str, str]:
    """Return each file's checksum. Refuse a loaded module whose checksum has changed."""
    found = {file: _source_checksum(Path(file).read_bytes(), file) for file in files}
    for module in list(sys.modules.values()):
        spec = getattr(module, "__spec__", None)
        if (file := getattr(spec, "origin", None)) in found:
            _, first = _first_seen.setdefault(id(spec), (spec, found[file]))
            if first != found[file]:
                raise UserError(RESTART.format(file))
    return found


def first_line(code: CodeType) -> int:
    """Return the line on which a function now begins. Refuse one that has been edited."""
    file = code.co_filename
    linecache.checkcache(file)
    source = "".join(linecache.getlines(file))
    entry: tuple = linecache.cache.get(file, (0, None))  # a size and a time, which a cell lacks
    modified = entry[1] or 0
    if modified <= STARTED:
        return code.co_firstlineno
    running = instructions(code)
    lines = [line for line, compiled in _compiled(source, file) if compiled == running]
    if not lines:
        raise UserError(RESTART.format(file))
    return min(lines, key=lambda line: abs(line - code.co_firstlineno))


def instructions(code: CodeType) -> list[tuple[str, str]]:
    """Return each operation of a function, and of the functions within it, with its argument."""
    return [
        (step.opname, step.argval if step.opcode in dis.hasname else step.argrepr)
        for one in _nested(code)
        for step in dis.get_instructions(one)
        if not isinstance(step.argval, CodeType)
    ]


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of all the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@cache
def _compiled(source: str, file: str) -> list[tuple[int, list[tuple[str, str]]]]:
    """Return the first line and the instructions of each function in a module's source."""
    module = compile(source, file, "exec", dont_inherit=True)
    return [(code.co_firstlineno, instructions(code)) for code in _nested(module)]


@cache
def _source_checksum(source: bytes, file: str) -> str:
    return tree_checksum(ast.parse(source, file))


def tree_checksum(tree: ast.AST) -> str:
    """Return the checksum of a module or a definition. Its annotations are removed in place."""
    named = _names(tree)
    _WithoutAnnotations().visit(tree)
    only_for_annotations = (named - _names(tree)) | {"annotations"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [a for a in node.names if (a.asname or a.name) not in only_for_annotations]
    return checksum(str(_as_lists(tree)))


def _names(tree: ast.AST) -> set[str]:
    """Return the names of all the variables that a syntax tree reads or writes."""
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


class _WithoutAnnotations(ast.NodeTransformer):
    """Removes annotations, but leaves a mark on each name that one makes a field."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return ast.Assign([node.target], node.value) if node.value else None

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """Keep the names of a class's fields, by listing them among its bases."""
        fields = []
        for line in node.body:
            if isinstance(line, ast.AnnAssign):
                if FIELD_KINDS & _names(line.annotation):
                    fields.append(line.annotation)
                # Under @dataclass, `a: int = 1` is a field and `a = 1` is not.
                if node.decorator_list or not line.value:
                    fields.append(line.target)
        node.bases += fields
        return self.generic_visit(node)


def _as_lists(node: object) -> object:
    """Return a syntax tree as lists and dicts, without the empty fields of a newer Python."""
    if isinstance(node, list):
        return [_as_lists(one) for one in node if not _does_nothing(one)]
    if isinstance(node, ast.JoinedStr):  # Python 3.12 may add empty text to an f-string
        return ["f", _as_lists([one for one in node.values if getattr(one, "value", None) != ""])]
    if isinstance(node, ast.AST):
        fields = {
            key: _as_lists(value) for key, value in ast.iter_fields(node) if value is not None
        }
        return [type(node).__name__, {key: value for key, value in fields.items() if value}]
    return ascii(node)


def _does_nothing(node: object) -> bool:
    """Return whether this is a docstring, or an import that has no name left."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return not node.names
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
