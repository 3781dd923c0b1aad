"""Train any methods under several seeds with papermill, and export tables and figures for a paper.

Any other option, such as --data, --model, --config or --set, goes to `speakgr notebooks`.
Start with `python sweep.py --profile smoke`. The same command resumes a stopped sweep.
"""

import argparse
import re
import sys
from pathlib import Path

from speakgr.cli import main
from speakgr.headless.parameters import split_methods
from speakgr.report.names import heading, shown_column
from speakgr.runs import open_run
from speakgr.runs.folder import MANIFEST_FILE, RunFolder
from speakgr.runs.results import BASELINES
from speakgr.tables import MAIN_MEASURE, frame_table, markdown

VERSION = re.compile(r"_(\d+)(?=[+@]|$)")  # the 2 of MyLoss_2, which is MyLoss after an edit

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
add = parser.add_argument
add("--methods", help="as for `speakgr run` (default: sft, and speakgr at each of --weights)")
add("--weights", type=float, nargs="+", default=[0.1, 0.3, 1.0], help="the values of λ to try")
add("--profile", default="course", help="the notebooks' profile (default: course)")
add("--seeds", nargs="+", default=["0", "1", "2"], help="the seeds to run (default: 0 1 2)")
add(
    "--notebooks",
    nargs="+",
    default=["04"],
    help="the notebooks to execute (default: 04); 06 adds the mechanism, and 09 takes histories",
)
add("--against", default="", help="the method to pair the others with (default: their SFT)")
add("--columns", default="", help="the LaTeX table's columns, as in mrr@10,fkl,shared_mass")
add("--out", type=Path, help="the folder to write to (default: runs/sweep-PROFILE)")
given, others = parser.parse_known_args()
if "09" in given.notebooks and not any(word.startswith("--data") for word in others):
    parser.error("notebook 09 needs histories. Add --data sample-shop, or your own.")

out = given.out or Path("runs", f"sweep-{given.profile}")
folders = {seed: str(out / f"seed-{seed}") for seed in given.seeds}
weighted = [f"speakgr@weight={weight:g}" for weight in given.weights]
methods = given.methods or ",".join(["sft", *weighted])


def possible_rows(folder: str) -> list[str]:
    """List the rows that a seed's folder has now, and those that this sweep may add to it."""
    run = RunFolder(folder)
    finished = run.finished if run.has(MANIFEST_FILE) else []
    asked = split_methods(re.sub("[^,+]*:", "", methods))  # my_loss.py:MyLoss is the row MyLoss
    baselines = [name for names in BASELINES.values() for name in names]
    rows = [*finished, *asked, *baselines]
    # A method that has been edited since it was trained gets the next number.
    if earlier_version(given.against) in finished and VERSION.sub("", given.against) in asked:
        rows.append(given.against)
    return list(dict.fromkeys(rows))


def earlier_version(name: str) -> str:
    """Return `MyLoss_2` for `MyLoss_3`, and `MyLoss` for `MyLoss_2`."""
    return VERSION.sub(lambda found: "" if found[1] == "2" else f"_{int(found[1]) - 1}", name)


def speakgr(*words: str) -> None:
    """Run a `speakgr` command, and stop the sweep if it fails."""
    if status := main(words):
        sys.exit(status)


# The export would refuse a wrong name only after all the training.
for folder in folders.values():
    rows = possible_rows(folder)
    if given.against and given.against not in rows:
        parser.error(f"--against: {given.against!r} is none of the rows of {folder}: {rows}.")
for column in split_methods(given.columns):
    if not heading(shown_column(column)):
        parser.error(f"--columns: {column!r} is none of the metrics, such as mrr@10 or fkl.")

# `seed` changes the pseudo-queries, the batches and the samples. The splits and the SIDs have
# their own seeds, which stay fixed. A seed's methods train in one folder, on the same batches.
for seed, folder in folders.items():
    own = ["--profile", given.profile, "--methods", methods, "--seed", seed, "--out", folder]
    speakgr("notebooks", *given.notebooks, *own, *others)
choices = ["--against", given.against, "--columns", given.columns]
speakgr("export", *folders.values(), "--out", str(out / "paper"), *choices)

# Means over the seeds, with 95% intervals. The test results play no part in the choice.
sweep = open_run(*folders.values())
measure = MAIN_MEASURE[sweep.runs[0].task]
tables = {}
for part in ("validation", "test"):
    tables[part] = sweep.table(part).dropna(subset=[measure, "fkl"])
    shown = tables[part].filter(regex=f"^(method|{measure}|fkl)(_low|_high)?$")
    print(f"{part.capitalize()}:\n{markdown(frame_table(shown))}\n")

validation = tables["validation"].set_index("method")
peer = given.against or "sft"
if peer in validation.index:
    as_good = validation[validation[measure] >= 0.97 * validation.loc[peer, measure]]
    print(f"Of those with 97% of {peer}'s {measure}, {as_good['fkl'].idxmin()} drifts least.")
