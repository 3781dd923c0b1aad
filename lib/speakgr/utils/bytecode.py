"""What a function's compiled code holds."""

import dis
from collections.abc import Iterator
from types import CodeType


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def instructions(code: CodeType) -> list[tuple[str, str]]:
    """The operation and argument of each, and of those of the functions within it."""
    return [
        (step.opname, step.argval if step.opcode in dis.hasname else step.argrepr)
        for one in nested_code(code)
        for step in dis.get_instructions(one)
        if not isinstance(step.argval, CodeType)
    ]
