import json
import os
import shutil
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest
from filelock import FileLock

from speakgr import config as config_module
from speakgr import runs
from speakgr.cli import main
from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.runs.folder import RunFolder
from speakgr.utils.files import bundled, write_json
from support import read_records


@pytest.fixture
def folder(smoke_run, tmp_path):
    return shutil.copytree(smoke_run, tmp_path / "run")


def rerun(folder, methods=("sft",), overrides=None):
    return run(load_config("smoke", {"device": "cpu"} | (overrides or {})), folder, methods)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"sids.codes": 7}, "sids.codes was 6 and is now 7"),
        ({"data.max_documents": 9}, "the documents changed"),
        ({"evaluation.beams": 20}, "evaluation.beams was 10"),
        ({"train.lr": 0.1}, "train.lr was 0.003 and is now 0.1"),
        ({"adaptive.epsilon": 0.5}, "adaptive was trained differently"),
    ],
)
def test_other_settings_neither_overwrite_nor_reuse_a_result(folder, overrides, message):
    before = contents(folder)
    with pytest.raises(UserError, match=message):
        rerun(folder, overrides=overrides)
    assert contents(folder) == before


def test_data_may_move_but_not_change(folder, tmp_path):
    moved = shutil.copyfile(bundled("sample") / "corpus.json", tmp_path / "moved.json")
    overrides = {"data.source": str(moved), "train.micro_batch_size": 2}
    assert len(rerun(folder, overrides=overrides)) == 7
    moved.write_bytes(moved.read_bytes().replace(b"What", b"Which", 1))
    with pytest.raises(UserError, match="the queries changed"):
        rerun(folder, overrides=overrides)


def test_variants_join_a_run_and_are_paired_with_their_own_sft(folder):
    methods = ["speakgr@lr=1e-3", "sft@lr=0.001", "speakgr@lr=1e-4"]
    rows = {row["method"]: row["versus_sft"] for row in rerun(folder, methods)}
    assert rows["speakgr"]["method"] == "sft"
    assert rows["speakgr@lr=1e-3"]["method"] == "sft@lr=0.001"
    assert rows["speakgr@lr=1e-4"] is None


def test_a_deleted_method_may_be_trained_with_new_settings(folder):
    shutil.rmtree(folder / "adaptive")
    rerun(folder, ["adaptive"], {"adaptive.epsilon": 0.5})
    saved = json.loads((folder / "adaptive/settings.json").read_text())
    assert saved["settings"]["adaptive.epsilon"] == 0.5


def test_a_newer_format_is_refused(folder):
    (folder / "manifest.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="format version 99"):
        rerun(folder)


def test_a_folder_in_use_is_refused(folder):
    with FileLock(folder / ".lock"), pytest.raises(UserError, match="Another run"):
        rerun(folder)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(UserError, match="not a run folder"):
        rerun(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


def test_a_full_disk_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match="Free some space"):
        rerun(tmp_path)
    assert not (tmp_path / "sids.json").exists()


def test_an_export_holds_no_weights_and_none_of_the_corpus(smoke_run, tmp_path):
    runs.export_results(smoke_run, tmp_path)
    exported = contents(tmp_path)
    assert tmp_path / "adaptive/history.jsonl" in exported
    assert {path.suffix for path in exported} == {".json", ".jsonl", ".trec"}
    for name in ("documents.jsonl", "test_queries.jsonl"):
        text = json.loads((smoke_run / name).read_text(encoding="utf-8").split("\n")[0])["text"]
        assert not any(text[:30].encode() in content for content in exported.values())
    with pytest.raises(UserError, match="not the run"):
        rerun(tmp_path)


def test_an_export_replaces_an_earlier_one_but_no_run_and_no_other_file(folder, tmp_path):
    out = tmp_path / "export"
    runs.export_results(bundled("reference") / "360m", out)
    runs.export_results(folder, out)
    assert runs.open_run(out).table().equals(runs.open_run(folder).table())

    write_json(tmp_path / "mine/results.json", "mine")
    before = contents(tmp_path)
    for destination in (folder, out, tmp_path / "mine"):
        with pytest.raises(UserError, match="would overwrite"):
            runs.export_results(out, destination)
    assert contents(tmp_path) == before


def test_deleting_the_sids_does_not_lift_the_guards(folder):
    (folder / "sids.json").unlink()
    with pytest.raises(UserError, match=r"sids\.codes was 6"):
        rerun(folder, overrides={"sids.codes": 7})


def test_a_setting_missing_from_the_record_counts_as_its_default(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["config"]["sids"]["latent"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"sids\.latent was 48 and is now 8"):
        rerun(folder, overrides={"sids.latent": 8})


def test_a_wrong_doc2query_model_can_be_mended_in_the_same_folder(tmp_path):
    with pytest.raises(UserError, match="Cannot load the doc2query model"):
        rerun(tmp_path / "run", overrides={"pseudo_queries.model": str(tmp_path)})
    assert rerun(tmp_path / "run")[-1]["method"] == "sft"


def test_a_read_only_run_shows_what_it_holds_and_refuses_the_rest(
    folder, tmp_path, monkeypatch, capsys
):
    smoke, fixed = ["--profile=smoke", "--device=cpu"], tmp_path / "fixed"
    finished = [
        ["run", *smoke, f"--out={folder}"],
        ["search", str(folder), "bees"],
        ["answers", str(folder), "--methods=sft"],
        ["benchmarks", str(folder), "--items=1"],
        ["correct", "sample", *smoke, "--items=1", f"--out={fixed}"],
    ]
    assert [main(command) for command in finished] == [0] * 5
    printed = capsys.readouterr().out

    # Permissions do not bind root, who often runs the tests, so the system's answer is faked.
    monkeypatch.setattr(os, "access", lambda path, *_, **__: path not in (folder, fixed))
    monkeypatch.setattr("speakgr.runs.folder.FileLock", None)
    monkeypatch.setattr(os, "fsync", None)  # which every write ends with
    assert [main(command) for command in finished] == [0] * 5
    assert capsys.readouterr().out == printed
    for command in [
        [*finished[0], "--methods=replay"],
        ["remove", str(folder), "any"],
        [*finished[2], "--methods=speakgr"],
        [*finished[3], "--items=2"],
        [*finished[4], "--methods=lora"],
    ]:
        assert main(command) == 2 and "it is read-only" in capsys.readouterr().err
    assert main([*finished[0], "--seed=1"]) == 2 and "seed was 0" in capsys.readouterr().err


def test_answering_with_one_method_keeps_the_others_rows(folder):
    for method in ("adaptive", "sft"):
        assert main(["answers", str(folder), f"--methods={method}"]) == 0
    rows = json.loads((folder / "answers.json").read_text())["rows"]
    assert [row["method"] for row in rows[:4]] == ["base", "sft", "adaptive", "base"]


def test_a_folder_keeps_its_defaults_but_not_what_was_asked_for(tmp_path, monkeypatch):
    def rate(folder, method):
        return read_records(tmp_path / folder / method / "history.jsonl")[-1]["lr"]

    profile = config_module._read_profile("smoke") | {"train.steps": [0, 2, 0]}
    monkeypatch.setattr(config_module, "_read_profile", lambda _: profile)
    rerun(tmp_path / "old", ["sft"], {"seed": 1})
    profile |= {"train.constant_lr": 1e-4, "sids.codes": 7, "soup.every": 1}
    for folder in ("old", "old", "new"):
        rerun(tmp_path / folder, ["soup"], {"seed": 1})
    assert [rate("old", "soup"), rate("new", "soup")] == [3e-3, 1e-4]
    assert RunFolder(tmp_path / "old").settings("soup")["soup.every"] == 1  # no work had used it

    with pytest.raises(UserError, match="seed was 1 and is now 0"):
        rerun(tmp_path / "old")
    with pytest.raises(UserError, match="codes was 6 and is now 7"):
        rerun(tmp_path / "old", overrides={"seed": 1, "sids.codes": 7})


def test_a_value_is_computed_once_for_what_it_depends_on(folder):
    run, calls = RunFolder(folder), count(1)

    def score(key, entry):
        return run.cached("sft", "benchmarks.json", lambda: {"n": next(calls)}, key, entry)["n"]

    asked = [("items", "a"), ("items", "b"), ("items", "a"), ("others", "a"), ("items", "b")]
    assert [score(*pair) for pair in asked] == [1, 2, 1, 3, 2]
    run.forget("sft")
    assert run.stored("sft", "benchmarks.json", "items", "b") is None


def test_a_run_opens_without_torch(smoke_run):
    code = "import sys, speakgr.runs as runs; runs.open_run(sys.argv[1]).table(); "
    code += "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, smoke_run], check=True)
