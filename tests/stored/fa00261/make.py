"""How the release fa00261 made the folder beside this file. Run here, with that release."""

import os
import runpy
import shutil
from contextlib import suppress
from pathlib import Path

from speakgr.config import load_config
from speakgr.experiment import run

given = {"train.steps": [2, 4, 2], "train.checkpoint_every": 4}
given |= {"data.source": "../format-1/beir", "model.name": "../bec51db/lm"}
config = load_config("laptop", given, "../bec51db/settings.toml")

earlier = Path("earlier.py")
earlier.write_text(Path("own_methods.py").read_text().replace(".square()", ".abs()"))
run(config, "run", ["earlier.py:FromFile"])
earlier.unlink()
run(config, "run", ["own_methods.py:FromFile"])

own = runpy.run_path("own_methods.py")
run(config, "unbroken", [own["Given"](0.5)])
shutil.move("unbroken/Given/model/model.safetensors", "unbroken.safetensors")
shutil.rmtree("unbroken")
os.environ["STOP_TRAINING"] = "1"
with suppress(KeyboardInterrupt):
    run(config, "run", [own["Given"](0.5)])

for name in ("report.html", ".lock", "quantiser.safetensors"):  # only `add` reads the large last
    Path("run", name).unlink(missing_ok=True)
manifest = Path("run/manifest.json")
manifest.write_text(manifest.read_text().replace(str(Path.cwd().parent), "/project"))
