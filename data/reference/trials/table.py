"""Print the validation figures of the given runs as CSV, and none of their test figures."""

import sys

import pandas as pd

from speakgr.runs import Run

rows = [
    {"trial": run.folder.name, "method": name, "codes": run.config.sids.codes}
    | {"steps": row["steps"]}
    | row["validation"]
    for run in map(Run, sys.argv[1:])
    for name, row in run.rows.items()
    if name != "base"
]
columns = ["trial", "method", "codes", "steps", "mrr@10", "ndcg@10", "fkl"]
pd.DataFrame(rows)[columns].to_csv(sys.stdout, index=False, float_format="%.4g")
