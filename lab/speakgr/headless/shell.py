"""Extend IPython so that a `!` line that fails stops its cell."""

from subprocess import CalledProcessError
from typing import Any

from IPython.utils.process import system


def load_ipython_extension(shell: Any) -> None:
    """Make the shell raise an error when the command of a `!` line fails.

    IPython's own setting for this, `system_raise_on_error`, is newer than many installs.
    """

    def run(line: str) -> None:
        """Run one command, and raise an error unless its exit status is 0."""
        status = system(shell.var_expand(line, depth=1))
        shell.user_ns["_exit_code"] = status
        if status:
            raise CalledProcessError(status, line)

    shell.system = run
