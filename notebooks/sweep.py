"""Sweep notebook 04 over seeds and λ with papermill, and choose λ on validation.

With the course profile, each seed takes about 8 minutes on two cores, and 9 more for each λ.
Start with `python sweep.py --profile smoke`. The same command resumes a stopped sweep.
"""

import argparse
from pathlib import Path

import papermill

from speakgr.runs import open_run
from speakgr.tables import frame_table, markdown

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--profile", default="course", choices=["course", "laptop", "smoke"])
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--weights", type=float, nargs="+", default=[0.1, 0.3, 1.0], help="λ")
parser.add_argument("--out", type=Path, help="default: runs/sweep-PROFILE")
arguments = parser.parse_args()

out = arguments.out or Path("runs", f"sweep-{arguments.profile}")
out.mkdir(parents=True, exist_ok=True)
methods = ["sft", *(f"speakgr@weight={weight:g}" for weight in arguments.weights)]

# `seed` moves the new rows' start, the batches and the samples. Splits and SIDs have seeds of
# their own, which stay put. Methods are variants in one folder, so they share each seed's batches.
folders = {seed: out / f"seed-{seed}" for seed in arguments.seeds}
for seed, folder in folders.items():
    papermill.execute_notebook(
        Path(__file__).with_name("04_speakgr.ipynb"),
        folder.with_suffix(".ipynb"),
        {"profile": arguments.profile, "seed": seed, "methods": methods, "out": str(folder)},
    )

# Means over the seeds, with 95% intervals. The test figures play no part in the choice.
sweep = open_run(*folders.values())
for part in ("validation", "test"):
    table = sweep.table(part).query("method in @methods")
    shown = table.filter(regex=r"^(method|mrr@10|fkl)(_low|_high)?$")
    print(f"{part.capitalize()}:\n{markdown(frame_table(shown))}\n")

validation = sweep.table("validation").set_index("method").loc[methods]
as_good = validation[validation["mrr@10"] >= 0.97 * validation.loc["sft", "mrr@10"]]
print(f"Of those with 97% of SFT's validation MRR@10, {as_good['fkl'].idxmin()} drifts least.")
