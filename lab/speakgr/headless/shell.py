"""An IPython extension, under which a `!` line that fails stops its cell."""

from subprocess import CalledProcessError
from typing import Any

from IPython.utils.process import system


def load_ipython_extension(shell: Any) -> None:
    """IPython's own setting for this, `system_raise_on_error`, is newer than many installs."""

    def run(line: str) -> None:
        status = shell.user_ns["_exit_code"] = system(shell.var_expand(line, depth=1))
        if status:
            raise CalledProcessError(status, line)

    shell.system = run
