#!/bin/sh
# Executes every notebook under the reference profile, with the real model in its cells, and keeps the copies here.
# It takes some minutes, and needs Chrome or Chromium. Run it from the repository's root, after any change
# to a notebook or to a run that one shows. Numbers, as in `command.sh 03 04`, choose notebooks.
set -e
rm -rf runs/recording
for number in "${@:-}"; do  # a notebook that has no copy is executed
    rm -f data/reference/executed/"$number"*.ipynb
done
speakgr notebooks "$@" --profile reference --out runs/recording
python - <<'END'
from pathlib import Path

import kaleido
import nbformat

from speakgr.headless.website import PLOTLY

kaleido.start_sync_server(mathjax=False)
for path in Path("runs/recording/executed").glob("*.ipynb"):
    notebook = nbformat.read(path, as_version=4)
    notebook.metadata = {"language_info": {"name": "python"}}  # the rest holds local paths
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.tags]
    for cell in notebook.cells:
        cell.metadata = {}
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            if figure := data.get(PLOTLY):  # for readers without JavaScript
                data["image/svg+xml"] = kaleido.calc_fig_sync(figure, {"format": "svg", "width": 800}).decode()
    nbformat.write(notebook, Path("data/reference/executed", path.name))
kaleido.stop_sync_server()
END
