"""From a notebook's parameters to a finished run, and the figures that stand beside it."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from speakgr.config import default_folder, with_overrides
from speakgr.course.run import Run
from speakgr.errors import UserError
from speakgr.files import bundled, read_json
from speakgr.parameters import REFERENCE, lesson_config, split_methods
from speakgr.report import SMOKE_WARNING

log = logging.getLogger(__name__)


def open_lesson(
    profile: str = "course",
    data: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    methods: str | Sequence[Any] = "",
    overrides: Mapping[str, Any] | Sequence[str] | str | None = None,
    *,
    needs_training: bool = True,
) -> Run:
    """Do whatever the run folder lacks for `methods`. The `reference` profile only reads."""
    requests = split_methods(methods)
    if needs_training and not requests:
        raise UserError("methods is empty, and this notebook shows a trained model. Give sft.")
    config = lesson_config(profile, data, model, seed, overrides)
    if profile == REFERENCE:
        return reference_run("course", requests)

    from transformers.utils.logging import disable_progress_bar

    from speakgr.experiment import run
    from speakgr.methods.variants import resolve_variants

    disable_progress_bar()
    if config.model.name == "tiny":
        log.warning(SMOKE_WARNING)
    if profile == "course" and config.data.source != "sample" and requests:
        log.warning(
            "The course profile's few steps are sized for 32 documents. To learn a larger "
            "corpus, use the laptop profile, whose steps follow its size."
        )
    # JupyterLab starts a kernel in the notebook's own folder, and `make run` one above it.
    root = Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()
    folder = Path(str(out)).absolute() if out else root / default_folder(config)
    names = [variant.name for variant in resolve_variants(requests, config)]
    plain = [request for request in requests if str(request).partition("@")[0] == "sft"]
    if plain != requests:  # snapshots are slow, and the close ones are for watching SFT forget
        if plain:
            run(config, folder, plain)
        config = with_overrides(config, {"evaluation.snapshots": config.evaluation.snapshots[2::3]})
    run(config, folder, requests)
    return Run(folder, "Your run", names, live=True)


def reference_run(name: str = "course", methods: str | Sequence[str] | None = None) -> Run:
    """One of the runs in `data/reference`, with all its methods or with those named."""
    names = sorted(path.parent.name for path in bundled("reference").glob("*/results.json"))
    if name not in names:
        raise UserError(f"There is no reference run {name!r}. Choose from {', '.join(names)}.")
    folder = bundled("reference") / name
    held = [row["method"] for row in read_json(folder / "results.json")["rows"] if row["steps"]]
    wanted = held if methods is None else split_methods(methods)
    if missing := [method for method in wanted if method not in held]:
        raise UserError(
            f"methods: the reference run {name} has no {missing[0]}. Choose from "
            f"{', '.join(held)}, or train it under another profile."
        )
    return Run(folder, "Our reference run", wanted)


def notes() -> Path:
    """A folder of text files that stands in for a reader's own."""
    return bundled("sample") / "notes"


def paper() -> dict[str, Any]:
    """What the paper reports. We have reproduced none of it."""
    return read_json(bundled("reference") / "paper.json")
