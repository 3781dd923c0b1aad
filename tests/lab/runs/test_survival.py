"""A run is killed, runs out of disk, is damaged, or comes from a stranger."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from speakgr.cli import main
from speakgr.runs.saving import record_checksums
from speakgr.utils.files import read_json
from support import read_records, without_cost

INTERRUPTER = """
import os, resource, signal, sys
from itertools import count
import speakgr.experiment
from speakgr.cli import main

def attempt(folder, trouble):
    if os.fork() == 0:  # which spares each attempt the imports
        trouble()
        settings = ["--set", "train.steps=[2,5,1]", "--set", "train.checkpoint_every=2"]
        options = ["--profile", "smoke", "--methods", "adaptive", "--out", folder]
        os._exit(main(["run", *options, *settings]))
    return os.waitstatus_to_exitcode(os.wait()[1])

def kill_at(moment, folder):
    def hook(event, arguments, changes=count(1)):
        path = str(arguments[0]) if arguments else ""
        is_change = event == "os.rename" or (event == "open" and arguments[1] == "a")
        if is_change and path.startswith(folder) and next(changes) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
    return lambda: sys.addaudithook(hook)

def limit_files_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

whole, killed, full = sys.argv[1:]
assert attempt(whole, lambda: None) == 0
# Each attempt dies just before it puts a file in place or adds a line to the history.
deaths = next(n for n in count() if attempt(killed, kill_at(1 + n, killed)) != -signal.SIGKILL)
assert deaths >= 10, deaths
assert [attempt(full, limit_files_to(size)) for size in (100, 20_000, 200_000)] == [2, 2, 2]
assert attempt(full, lambda: None) == 0
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_run_that_is_killed_or_out_of_disk_again_and_again_ends_as_an_unbroken_one(tmp_path):
    folders = [tmp_path / name for name in ("whole", "killed", "full")]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", INTERRUPTER, *folders]
    done = subprocess.run(command, capture_output=True, env=environment, timeout=600)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    assert done.stderr.count(b"give the same command again") == 3 and b"Resuming" in done.stderr

    def outcome(folder):
        return (
            sorted(path.relative_to(folder) for path in folder.rglob("[!.]*")),
            (folder / "adaptive/model/model.safetensors").read_bytes(),
            without_cost(read_records(folder / "adaptive/history.jsonl")),
            without_cost(read_json(folder / "results.json")["rows"]),
        )

    assert outcome(folders[1]) == outcome(folders[0]) == outcome(folders[2])


def damage(path, kind):
    content = path.read_bytes()
    path.write_bytes({"cut": content[: len(content) // 2], "other": b"[]\n"}[kind])


@pytest.mark.parametrize("kind", ["cut", "other"])
@pytest.mark.parametrize(
    "name",
    [
        *("manifest.json", "sids.json", "documents.jsonl", "passages.jsonl"),
        *(f"speakgr/model/{name}" for name in ("retrieval.json", "model.safetensors")),
        *(f"speakgr/model/{name}" for name in ("config.json", "tokenizer.json")),
    ],
)
def test_a_search_names_the_damaged_file(notes_run, tmp_path, capsys, name, kind):
    folder = shutil.copytree(notes_run, tmp_path / "run")
    damage(folder / name, kind)
    assert main(["search", str(folder), "hens"]) == 2
    assert str(folder / name.partition("/model/")[0]) in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["cut", "other"])
@pytest.mark.parametrize(
    "name",
    [
        "embeddings.safetensors",
        "sft/settings.json",
        "sft/measures.json",
        "sft/history.jsonl",
        "sid_diagnostics.json",
        "base/samples.json",
    ],
)
def test_a_rerun_names_the_damaged_file(smoke_run, tmp_path, capsys, name, kind):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    damage(folder / name, kind)
    (folder / "dense/measures.json").unlink()  # so that the embeddings are needed
    assert main(["run", "--profile", "smoke", "--out", str(folder)]) == 2
    assert str(folder / name) in capsys.readouterr().err


def test_weights_that_only_their_owner_may_read_are_named(notes_run, monkeypatch, capsys):
    monkeypatch.setattr(os, "access", lambda path, *_, **__: Path(path).suffix != ".safetensors")
    assert main(["search", str(notes_run), "hens"]) == 2
    assert f"may not read {notes_run / 'speakgr/model'}" in capsys.readouterr().err


def test_missing_weights_are_not_filled_in(notes_run, tmp_path, capsys):
    path = shutil.copytree(notes_run, tmp_path / "run") / "speakgr/model/model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if k != "model.norm.weight"}, path)
    record_checksums(path.parent)
    assert main(["search", str(tmp_path / "run"), "hens"]) == 2
    assert "lack weights such as model.norm.weight" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("trap", "message"),
    [
        ("pickle", "no file named model.safetensors"),
        ("model code", "contains custom code"),
        ("tokenizer code", "contains custom code"),
        ("method", "'trap.py:Trap' is no method's name"),
    ],
)
def test_a_strangers_folder_runs_none_of_its_code(
    notes_run, tmp_path, monkeypatch, capsys, trap, message
):
    folder, sprung = shutil.copytree(notes_run, tmp_path / "run"), tmp_path / "sprung"
    model = folder / "speakgr/model"
    for place in (folder, model):
        (place / "trap.py").write_text(f"open({str(sprung)!r}, 'w')\nclass Trap: pass\n")
    monkeypatch.chdir(folder)

    def change(path, **changes):
        path.write_text(json.dumps(read_json(path) | changes))

    if trap == "pickle":
        (model / "model.safetensors").unlink()
        springs = type("Trap", (), {"__reduce__": lambda self: (open, (str(sprung), "w"))})
        torch.save(springs(), model / "pytorch_model.bin")
        record_checksums(model)
    elif trap == "model code":
        names = dict.fromkeys(("AutoConfig", "AutoModelForCausalLM"), "trap.Trap")
        change(model / "config.json", model_type="trap", auto_map=names)
    elif trap == "tokenizer code":
        names = {"AutoTokenizer": ["trap.Trap", "trap.Trap"]}
        change(model / "tokenizer_config.json", tokenizer_class="Trap", auto_map=names)
    else:
        shutil.copytree(folder / "speakgr", folder / "trap.py:Trap")
        change(folder / "manifest.json", methods=["trap.py:Trap"])
    for command in (["ask", ".", "hens"], ["add", ".", "sample", "--out", str(tmp_path / "more")]):
        assert main(command) == 2 and message in capsys.readouterr().err
    assert not sprung.exists()
