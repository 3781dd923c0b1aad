"""`UserError`, and helpers that turn other libraries' errors into one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

GATED = (
    "Accept its licence on its page on the Hugging Face Hub, and then log in with "
    "`hf auth login`, or set HF_TOKEN."
)


class UserError(Exception):
    """An error in a user's input. Its message names the file or setting, cause and remedy."""

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython shows in place of a traceback. The cell still fails."""
        message = str(self)
        for pattern, wording in IN_A_NOTEBOOK.items():
            message = re.sub(rf"(?<!\S){pattern}", wording, message)
        return message.split("\n")


# Messages are written for the command line. In a notebook, each pattern is replaced in turn.
IN_A_NOTEBOOK = {
    r"`?--(profile) (\w+)`?": r'\1 = "\2"',
    r"--(device) (\w+)": r'overrides = {"\1": "\2"}',
    r"--set ([\w.]+)=(\w+)": r'overrides = {"\1": "\2"}',
    r"--(out|data|model|seed|methods?|items|user|text)\b": r"`\1`",
    r"give the same command again": "run the cell again",
    r"Give `speakgr run` again": "Run the training cell again",
}


def cause_of(error: Exception) -> str:
    """Return the first line of another library's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0]


def refuse_missing_folder(model: str) -> None:
    """Refuse a path that does not exist, so that it is not sent to the Hub as a model's name.

    A name on the Hub is `name` or `owner/name`.
    """
    hub_name = re.fullmatch(r"(?P<owner>\w[\w.-]*)(/[\w.-]+)?", model)
    is_path = hub_name is None or Path(hub_name["owner"]).is_dir()
    if is_path and not Path(model).exists():
        raise UserError(
            f"Cannot load the model {model}: there is no such folder. Check the path. A name on "
            "the Hub is owner/name, and is not looked up beside a folder that has the owner's name."
        )


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Turn a failure to fetch or open a pretrained model into a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except SafetensorError as error:
        raise UserError(
            f"Cannot load {what}: a file of its weights is damaged ({cause_of(error)}).\n"
            "Delete that file, and copy or download it again."
        ) from error
    except Exception as error:  # the hub's client and each file's parser raise their own kinds
        cause = cause_of(error)
        if "gated repo" in str(error):  # the words of the hub's client, and of transformers
            raise UserError(f"Cannot load {what}: it is gated. {GATED}") from error
        raise UserError(
            f"Cannot load {what}: {cause}\nCheck the name and the network, or give a whole local "
            "folder. `--profile smoke` needs no download."
        ) from error


@contextmanager
def intact(
    path: Path, remedy: str = "Restore it from a copy, or run into a new folder."
) -> Iterator[None]:
    """Turn an error in using the contents of `path` into a `UserError` that calls it damaged."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        cause = cause_of(error)
        raise UserError(f"{path} is damaged ({type(error).__name__}: {cause}). {remedy}") from error
