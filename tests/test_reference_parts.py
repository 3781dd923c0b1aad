"""A reference run that is made in parts equals one that is made at once."""

import runpy
import shutil

import pytest

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.runs import export_results
from speakgr.runs.folder import RunFolder
from speakgr.utils.files import bundled, read_json, write_json

extend = runpy.run_path(str(bundled("reference") / "extend.py"))["extend"]
TIMED = ("train_seconds", "peak_memory_mb")


def untimed_rows(folder):
    return [row | dict.fromkeys(TIMED) for row in RunFolder(folder).rows.values()]


def test_methods_trained_apart_give_the_rows_of_one_run(tmp_path):
    config = load_config("smoke", {"train.steps": [1, 1, 1]})
    parts = {"whole": ["sft", "speakgr"], "first": ["sft"], "second": ["speakgr"]}
    for name, methods in parts.items():
        run(config, tmp_path / name, methods)
    export_results(tmp_path / "first", tmp_path / "recorded")
    extend(tmp_path / "recorded", tmp_path / "second")
    assert untimed_rows(tmp_path / "recorded") == untimed_rows(tmp_path / "whole")
    assert RunFolder(tmp_path / "recorded").rows["speakgr"]["versus_sft"]["method"] == "sft"


@pytest.mark.parametrize("change", ["seed", "train.lr", "sids.json"])
def test_a_part_of_another_experiment_is_refused(tmp_path, change):
    recorded = bundled("reference") / "replication/nq/seed-0"
    for name in ("recorded", "part"):
        shutil.copytree(recorded, tmp_path / name)
    manifest = read_json(recorded / "manifest.json")
    sids = read_json(recorded / "sids.json")
    if change == "seed":
        manifest["config"]["seed"] = 1
    elif change == "train.lr":
        manifest["config"]["train"]["lr"] = 1e-4
    else:
        sids.popitem()
    write_json(tmp_path / "part/manifest.json", manifest)
    write_json(tmp_path / "part/sids.json", sids)
    with pytest.raises(UserError, match=change):
        extend(tmp_path / "recorded", tmp_path / "part")


def test_a_part_from_another_commit_keeps_the_checksum_of_its_own_code(tmp_path):
    part = bundled("reference") / "replication/nq/seed-1"
    recorded = RunFolder(tmp_path / "recorded")
    shutil.copytree(part, recorded.folder, ignore=shutil.ignore_patterns("adaptive"))
    earlier = dict.fromkeys(recorded.manifest["code"], "an earlier commit")
    write_json(recorded.folder / "manifest.json", recorded.manifest | {"code": earlier})
    extend(recorded.folder, part)
    extended = RunFolder(recorded.folder)
    assert extended.manifest["code"] == earlier
    assert extended.record("adaptive")["code"] == RunFolder(part).record("adaptive")["code"]
