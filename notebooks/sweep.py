"""Train any methods under several seeds with papermill, and export tables and figures for a paper.

Any other option, such as --data, --model, --config or --set, goes to `speakgr notebooks`.
Start with `python sweep.py --profile smoke`. The same command resumes a stopped sweep.
"""

import argparse
import re
import sys
from itertools import chain
from pathlib import Path

from speakgr.cli import main
from speakgr.headless.parameters import split_methods
from speakgr.report.claims import open_study
from speakgr.runs import open_run
from speakgr.runs.opened import grouped_table
from speakgr.runs.results import BASELINES
from speakgr.tables import MAIN_MEASURE, frame_table, markdown

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
add = parser.add_argument
add("--methods", help="as for `speakgr run` (default: sft, and speakgr at each of --weights)")
add("--weights", type=float, nargs="+", default=[0.1, 0.3, 1.0], help="λ")
add("--profile", default="course")
add("--seeds", nargs="+", default=["0", "1", "2"])
add("--notebooks", nargs="+", default=["04"], help="06 adds the mechanism, and 09 takes histories")
add("--against", default="", help="the method to pair the others with (default: their SFT)")
add("--columns", default="", help="those of the LaTeX table, as in mrr@10,fkl,shared_mass")
add("--out", type=Path, help="default: runs/sweep-PROFILE")
given, others = parser.parse_known_args()
if "09" in given.notebooks and not any(word.startswith("--data") for word in others):
    parser.error("notebook 09 needs histories. Add --data sample-shop, or your own.")

out = given.out or Path("runs", f"sweep-{given.profile}")
methods = given.methods or ",".join(["sft", *(f"speakgr@weight={w:g}" for w in given.weights)])

# The export would refuse these only after all the training.
rows = split_methods(re.sub("[^,+]*:", "", methods))  # my_loss.py:MyLoss is the row MyLoss
known = {*rows, *chain(*BASELINES.values()), *grouped_table(open_study()), ""}
for name in [given.against, *given.columns.replace("_difference", "").split(",")]:
    if name not in known:
        parser.error(f"{name!r} is none of {rows}, nor a figure. Mend --against or --columns.")


def speakgr(*words: str) -> None:
    if status := main(words):
        sys.exit(status)


# `seed` moves the pseudo-queries, the batches and the samples. Splits and SIDs have seeds of
# their own, which stay put. Methods are variants in one folder, so they share each seed's batches.
folders = {seed: str(out / f"seed-{seed}") for seed in given.seeds}
for seed, folder in folders.items():
    own = ["--profile", given.profile, "--methods", methods, "--seed", seed, "--out", folder]
    speakgr("notebooks", *given.notebooks, *own, *others)
choices = ["--against", given.against, "--columns", given.columns]
speakgr("export", *folders.values(), "--out", str(out / "paper"), *choices)

# Means over the seeds, with 95% intervals. The test figures play no part in the choice.
sweep = open_run(*folders.values())
measure = MAIN_MEASURE[sweep.runs[0].task]
tables = {}
for part in ("validation", "test"):
    table = tables[part] = sweep.table(part).dropna(subset=[measure, "fkl"])
    shown = table.filter(regex=f"^(method|{measure}|fkl)(_low|_high)?$")
    print(f"{part.capitalize()}:\n{markdown(frame_table(shown))}\n")

validation = tables["validation"].set_index("method")
if (peer := given.against or "sft") in validation.index:
    as_good = validation[validation[measure] >= 0.97 * validation.loc[peer, measure]]
    print(f"Of those with 97% of {peer}'s {measure}, {as_good['fkl'].idxmin()} drifts least.")
