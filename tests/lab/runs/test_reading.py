"""A run's files are read as they were at first, and so are those that later commands give it."""

import json
import shutil
from pathlib import Path

import pytest

from speakgr.cli import main
from speakgr.runs.folder import RunFolder
from speakgr.stored import read_stored
from speakgr.utils.files import read_json, write_json

FILES = {
    "documents.csv": "id,text\ncafé,The café opens at nine.\nmill,The mill grinds the rye.\n",
    "queries.csv": "id,text,split\n2,What grinds?,test\n1,Which café?,test\n9,Who?,train\n",
    "judgments.csv": "query_id,doc_id\n1,café\n2,mill\n",
    "pseudo.jsonl": '{"_id": "café", "queries": ["opening hours"]}\n',
    "sids.json": '{"café": [0, 1], "mill": [1, 0], "été": [1, 1]}',
    "prompts.txt": "Describe a café.\n",
    "prose.txt": "The café opens at nine, and the mill grinds the rye. " * 40,
    "more.csv": "id,text\nété,The summer is long and dry.\n",
    "quiz.csv": "question,answer\nWhat opens?,café\n",
}
SETTINGS = (
    "data.queries=queries.csv",
    "data.judgments=judgments.csv",
    "pseudo_queries.file=pseudo.jsonl",
    "sids.file=sids.json",
    "language.prompts=prompts.txt",
    "language.other_text=prose.txt",
    "language.text=sample",
    "train.steps=[1,1,0]",
)
RUN = ["run", "--profile", "smoke", "--data", "documents.csv", "--methods", "sft", "--out", "run"]
RUN += [f"--set={setting}" for setting in SETTINGS]
NAMED = ["--set=data.encoding=cp1252", "--set=data.query_ids=as_written"]
ADD = ["add", "run", "more.csv", "--set=sids.file=sids.json", "--set=train.steps=[1,1,0]"]
SEARCH = ["search", "run", "--queries", "queries.csv"]


@pytest.fixture(scope="module")
def western_run(tmp_path_factory):
    """A folder that holds files in Windows-1252, and a run that was made from them."""
    folder = tmp_path_factory.mktemp("western")
    for name, text in FILES.items():
        (folder / name).write_bytes(text.encode("cp1252"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main([*RUN, *NAMED]) == 0
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(western_run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(western_run, tmp_path / "copy"))


def make_older(run):
    """Give a run the manifest of version 0.2, which needed neither of the `NAMED` settings."""
    manifest = read_json(Path(run, "manifest.json"))
    del manifest["config"]["data"]["encoding"]
    manifest["config"]["data"]["query_ids"] = "checked"
    manifest["asked"].remove("data.encoding")
    write_json(Path(run, "manifest.json"), manifest)


def test_later_commands_use_the_encoding_that_the_run_was_given():
    assert main(SEARCH) == 0
    assert main(["benchmarks", "run", "quiz.csv"]) == 0
    assert main(ADD) == 0
    assert list(read_stored(Path("run-added")).corpus.documents) == ["café", "mill", "été"]
    make_older("run")
    make_older("run-added")
    assert main(ADD) == 0  # which resumes


def test_an_older_run_resumes_with_its_own_command():
    make_older("run")
    before = RunFolder("run").rows["sft"]["mrr@10"]
    for _ in range(2):  # the first time rewrites the manifest
        assert main(RUN) == 0
    assert RunFolder("run").rows["sft"]["mrr@10"] == before


@pytest.mark.parametrize("command", [SEARCH, ADD])
def test_a_new_file_for_an_older_run_is_not_taken_for_windows_1252(command, capsys):
    make_older("run")
    assert main(command) == 2
    assert "data.encoding" in capsys.readouterr().err


def test_histories_are_read_in_the_encoding_of_their_run(monkeypatch, capsys):
    monkeypatch.setattr("speakgr.recommending.recommend_many", lambda _, given, *a, **k: given)
    Path("histories.txt").write_bytes("7 café mill".encode("cp1252"))
    assert main(["recommend", "run", "--histories", "histories.txt", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["results"] == {"7": ["café", "mill"]}


def test_the_setting_reaches_the_files_of_a_correction():
    command = ["correct", "quiz.csv", "--profile", "smoke", "--benchmarks", "quiz.csv"]
    settings = ["language.drift_text=prose.txt", "language.text=sample", "correct.epochs=1"]
    assert main([*command, *NAMED, *(f"--set={setting}" for setting in settings)]) == 0
