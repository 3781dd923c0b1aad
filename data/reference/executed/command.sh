#!/bin/sh
# Executes every notebook under the reference profile, with the real model in its cells, and keeps the copies here.
# It takes about ten minutes on two cores, and needs Chrome or Chromium. Run it from the repository's root, after
# any change to a notebook or to a run that one shows. Numbers, as in `command.sh 03 04`, choose notebooks.
set -e
here=data/reference/executed
run=runs/recording
rm -rf $run
# A setting makes the command execute them. Each figure is also kept as SVG, for readers without JavaScript.
PLOTLY_RENDERER=plotly_mimetype+svg speakgr notebooks "$@" --profile reference --device cpu --out $run
jupyter nbconvert $run/executed/*.ipynb --to notebook --output-dir $here \
    --TagRemovePreprocessor.remove_cell_tags injected-parameters --ClearMetadataPreprocessor.enabled True
