"""Turn a notebook's parameters into a finished run, and open the results to compare it with."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speakgr.config import SAMPLES, Config, default_folder, with_defaults, with_overrides
from speakgr.course.run import ITEMS, Run, benchmark_files, hide_progress_bars
from speakgr.errors import UserError
from speakgr.headless.parameters import (
    REFERENCE,
    Overrides,
    lesson_config,
    read_overrides,
    split_methods,
)
from speakgr.runs.folder import MANIFEST_FILE, MEASURES_FILE, RunFolder, kind_of
from speakgr.tables import SMOKE_WARNING
from speakgr.utils.files import bundled, read_json

Methods = str | Sequence[Any]
# What the course profile changes for recommendation, where a query is made of SIDs too. With the
# profile's own initialisation and schedule, SFT recommends little better than `popular`.
RECOMMENDATION_DEFAULTS = {
    "model.sid_start": "documents",
    "train.lr": 1e-3,
    "train.warmup_steps": 10,
    "train.steps": [2, 16, 6],
}
log = logging.getLogger(__name__)


def open_lesson(
    profile: str = "course",
    data: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    methods: Methods = "",
    overrides: Overrides = None,
    *,
    needs_training: bool = True,
    recorded: str = "course",
    task: str = "retrieval",
    own: Sequence[Any] | None = None,
) -> Run:
    """Train whichever of `methods` the run folder still lacks, and return the run.

    The `reference` profile trains nothing, and opens the recorded run named `recorded`.
    `needs_training=False` allows `methods` to be empty. Data for another `task` is refused.
    `own` lists methods of the reader's own, to train after `methods`. If it is given, even empty,
    the run also shows every method of the reader's own that the folder already holds.
    """
    data = str(data) if isinstance(data, Path) else data
    requests = split_methods(methods) + split_methods(own)
    if needs_training and not requests:
        raise UserError("methods is empty, and this notebook shows a trained model. Give sft.")
    config = lesson_config(profile, data, model, seed, overrides)
    if profile == REFERENCE:
        return reference_run(recorded, requests)
    if config.task != task:
        raise UserError(
            f"data: this notebook is about {task}, and {config.data.source} is for {config.task}. "
            "Give other data; notebook 09 takes histories."
        )
    if profile == "course" and config.recommends:
        unasked = RECOMMENDATION_DEFAULTS.keys() - config.asked
        config = with_defaults(config, {key: RECOMMENDATION_DEFAULTS[key] for key in unasked})

    from speakgr.experiment import run
    from speakgr.experiment.inputs import read_task
    from speakgr.experiment.variants import row_names, to_train

    if requests and config.data.source not in SAMPLES and not read_task(config)[0].splits.test:
        raise UserError(
            f"data: the notebooks compare retrieval scores, and {config.data.source} has no test "
            "queries and no sentences that could be held out in their place. "
            "Set data.queries, or train with `speakgr run`."
        )
    hide_progress_bars()
    if config.model.name == "tiny":
        log.warning(SMOKE_WARNING)
    if profile == "course" and config.data.source not in ("sample", "sample-shop") and requests:
        log.warning(
            "The course profile's few steps are sized for 32 documents. To learn a larger "
            "corpus, use the laptop profile, whose steps follow its size."
        )
    folder = lesson_folder(config, out)
    names = row_names(requests, config, folder)
    sft_names = [name for name in names if kind_of(name) == "sft"]
    # Snapshots are slow. SFT takes them all, so that the reader can watch it forget, and the
    # other methods skip the first three.
    all_snapshots = _with_snapshots(config, slice(None))
    if sft_names == names:
        run(all_snapshots, folder, requests)
    else:
        if not all((folder / name / MEASURES_FILE).exists() for name in sft_names):
            run(all_snapshots, folder, sft_names)
        run(_with_snapshots(config, slice(3, None)), folder, requests)
    if own is not None:
        finished = RunFolder(folder).finished
        built_in = to_train(finished, folder)
        versions = [name for name in finished if name not in built_in]
        names = [name for name in names if name not in versions] + versions
    return Run(folder, "Your run", names, live=True)


def _with_snapshots(config: Config, kept: slice) -> Config:
    """Return the settings with only the `kept` slice of their snapshot steps.

    The last step is added where it is known, or its model would be loaded again for a snapshot.
    """
    steps = config.evaluation.snapshots
    last = [sum(config.train.steps)] if steps and config.train.steps else []
    return with_overrides(config, {"evaluation.snapshots": sorted({*steps[kept], *last})})


def open_shop(
    profile: str = "course",
    data: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    methods: Methods = "",
    overrides: Overrides = None,
) -> Run:
    """Train or open a recommendation run, as `open_lesson` does for retrieval.

    With no `data` it uses the sample shop, in a folder beside `out`.
    """
    if profile == REFERENCE:
        return open_lesson(profile, data, model, seed, out, methods, overrides, recorded="shop")
    settings = {"task": "recommendation", "evaluation.snapshots": []} | read_overrides(overrides)
    if data is None:
        out = lesson_folder(lesson_config(profile), out, beside="shop")
    return open_lesson(
        profile, data or "sample-shop", model, seed, out, methods, settings, task="recommendation"
    )


def open_exam(
    profile: str = "course",
    data: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    methods: Methods = "crn",
    overrides: Overrides = None,
) -> Run:
    """Train or open a correction run, as `open_lesson` does for retrieval.

    With no `data` it uses the sample's exam, in a folder beside `out`.
    """
    # One command gives its settings to every notebook, and `train` is for the others.
    given = read_overrides(overrides)
    settings = {key: value for key, value in given.items() if not key.startswith("train.")}
    config = lesson_config(profile, data, model, seed, settings)
    if profile == REFERENCE:
        return reference_run("exam", methods)

    from speakgr.correcting.experiment import correct

    hide_progress_bars()
    folder = lesson_folder(config, out, beside="" if data else "exam")
    names = split_methods(methods)
    correct(config, folder, names, benchmark_files(config), ITEMS)
    return Run(folder, "Your run", names)


def lesson_folder(config: Config, out: str | Path | None, beside: str = "") -> Path:
    """Return a notebook's run folder. The path is relative if `out` is, since messages show it.

    A folder holds one task, so another task's sample gets a neighbour, named by `beside`.
    """
    default = default_folder(config)
    given = Path(str(out)).expanduser() if out else default
    places = [given]
    # JupyterLab starts a kernel in the notebook's own folder, and `make run` one above it.
    if Path.cwd().name == "notebooks" and ".." not in given.parts:
        places = [given, ".." / given] if out else [".." / given]
        if len(given.parts) == 1:
            places.append(".." / default.parent / given)
    if beside:
        places = [place.parent / f"{place.name}-{beside}" for place in places]
    for place in places:
        if (place / MANIFEST_FILE).exists():
            return place
    return places[-1]  # where a new run goes


def reference_run(name: str = "course", methods: Methods | None = None) -> Run:
    """Open one of the runs in `data/reference`, with all its methods or with those named."""
    root = bundled("reference")
    names = sorted(path.parent.relative_to(root).as_posix() for path in root.rglob(MANIFEST_FILE))
    if name not in names:
        raise UserError(f"There is no reference run {name!r}. Choose from {', '.join(names)}.")
    folder = root / name
    finished = RunFolder(folder).finished
    wanted = finished if methods is None else split_methods(methods)
    if missing := [method for method in wanted if method not in finished]:
        first = missing[0] if isinstance(missing[0], str) else "method of your own"
        raise UserError(
            f"methods: the reference run {name} has no {first}. Choose from "
            f"{', '.join(finished)}, or train it under another profile."
        )
    return Run(folder, "Our reference run" if name == "course" else f"Our run “{name}”", wanted)


def notes() -> Path:
    """Return a folder of text files that stands in for a reader's own."""
    return bundled("sample") / "notes"


def paper() -> dict[str, Any]:
    """Return the results that the paper reports."""
    return read_json(bundled("reference") / "paper.json")
