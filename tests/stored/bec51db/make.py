"""How the release bec51db made the folders beside this file. Run here, with that release."""

import json
import os
import runpy
import shutil
from contextlib import suppress
from pathlib import Path

from speakgr.course.versions import in_versions

from speakgr.cli import main
from speakgr.config import flatten, load_config
from speakgr.experiment import run
from speakgr.model.pretrained import tiny_model, tiny_tokenizer

tokenizer = tiny_tokenizer()
narrow = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 4}
tiny_model(len(tokenizer), **narrow).save_pretrained("lm")
tokenizer.save_pretrained("lm")

brief = {"train.steps": [2, 4, 2], "train.checkpoint_every": 4}
own = runpy.run_path("own_methods.py")
config = load_config("laptop", brief | {"data.source": "../format-1/beir"}, "settings.toml")
methods = ["sft", "chat", "adaptive@speak.weight=0", "own_methods.py:FromFile"]
run(config, "retrieval", methods + in_versions([own["InLesson"]()], config, Path("retrieval")))
assert main(["benchmarks", "retrieval", "--items=2", "--all"]) == 0

run(config, "unbroken", [own["Given"](0.5)])
shutil.move("unbroken/Given/model/model.safetensors", "unbroken.safetensors")
shutil.rmtree("unbroken")
os.environ["STOP_TRAINING"] = "1"
with suppress(KeyboardInterrupt):
    run(config, "retrieval", [own["Given"](0.5)])

config = load_config("laptop", brief | {"data.source": "sample-shop"}, "settings.toml")
run(config, "recommendation", ["sft", "nullspace"])
options = ["--config=settings.toml", "--methods=crn,lora", "--items=2", "--out=correction"]
assert main(["correct", "sample", *options, "--set=crn.rank=4"]) == 0

profiles = ("laptop", "course", "smoke", "gpu", "paper", "orbit")
settings = {name: flatten(load_config(name).model_dump()) for name in profiles}
Path("profiles.json").write_text(json.dumps(settings) + "\n")

for path in [*Path().glob("*/report.html"), *Path().glob("*/.lock")]:
    path.unlink()
Path("recommendation/quantiser.safetensors").unlink()  # large, and only `add` reads one
for path in Path().glob("*/manifest.json"):
    path.write_text(path.read_text().replace(str(Path.cwd().parent), "/project"))
