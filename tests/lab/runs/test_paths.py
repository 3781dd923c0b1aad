"""A run is used from another working folder, and moved."""

import json
import shutil
from pathlib import Path

import pytest

from speakgr import runs
from speakgr.cli import main
from speakgr.model.pretrained import tiny_model, tiny_tokenizer
from speakgr.runs.folder import RunFolder
from speakgr.serving import load_run
from speakgr.stored import remove_documents
from speakgr.utils.files import bundled, read_json


def command(root):
    paths = {"language.text": "prose", "sids.embedder": "lm", "data.source": "prose/notes"}
    settings = [f"--set={key}={Path(root, path)}" for key, path in paths.items()]
    settings += ["--set=train.steps=[1,1,0]", "--set=sids.collisions=rerank", "--set=sids.codes=2"]
    places = [f"--model={Path(root, 'lm')}", f"--out={Path(root, 'runs/a')}"]
    return ["run", "--profile=smoke", "--methods=sft", *places, *settings, "--set=sids.levels=4"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root, tokenizer = tmp_path_factory.mktemp("project"), tiny_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    for part in (tiny_model(259), tokenizer):
        part.save_pretrained(root / "lm")
    shutil.copytree(bundled("sample"), root / "prose")
    (root / "more.csv").write_text("id,text\nowl,Owls hunt voles along the hedge at night.\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert main(command("")) == 0
    return root


@pytest.mark.parametrize("is_older", [False, True])
def test_a_run_that_is_moved_with_its_inputs_works_from_elsewhere(
    finished, tmp_path, monkeypatch, is_older
):
    run = shutil.copytree(finished, tmp_path / "moved") / "runs/a"
    if is_older:
        manifest = read_json(run / "manifest.json")
        del manifest["paths"]
        (run / "manifest.json").write_text(json.dumps(manifest))
    monkeypatch.chdir(tmp_path)
    assert RunFolder(run).config.model.name == str(tmp_path / "moved/lm")
    assert main(["benchmarks", "moved/runs/a", "--items=1"]) == 0
    assert main(["add", "moved/runs/a", "moved/more.csv", "--set=train.steps=[1,1,0]"]) == 0

    rows = read_json(run / "results.json")
    assert main(command("moved")) == 0
    monkeypatch.chdir("moved")
    assert main(command("")) == 0 and read_json(run / "results.json") == rows
    assert RunFolder(run).config.model.name == "lm"


def test_a_run_that_is_moved_alone_finds_its_inputs_and_an_export_hides_them(
    finished, tmp_path, monkeypatch
):
    run = shutil.copytree(finished / "runs/a", tmp_path / "deeper/still/a")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lm").mkdir()  # which is not the one
    assert RunFolder(run).config.sids.embedder == str(finished / "lm")
    assert main([*command(finished), f"--out={run}"]) == 0  # by absolute paths
    runs.export_results(run, "export")
    exported = [path for path in Path("export").rglob("*") if path.is_file()]
    exported.append(run / "report.html")
    assert not [path for path in exported if finished.name in path.read_text(encoding="utf-8")]
    assert RunFolder("export").config.model.name == "lm"


def test_a_loaded_run_outlives_its_working_folder(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "moved"))
    remove_documents("runs/a", ["stove.md"])
    loaded = load_run("runs/a", device="cpu")
    monkeypatch.chdir(tmp_path)
    assert len({found.id for found in loaded.search("chimney")} - {"stove.md"}) == 5
