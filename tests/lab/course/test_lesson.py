import shutil
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from bs4 import BeautifulSoup

from speakgr.config import flatten, load_config
from speakgr.course import open_lesson, recorder, reference_run, views
from speakgr.course.lesson import lesson_folder
from speakgr.course.recorder import similarity_by_prefix
from speakgr.course.run import Run
from speakgr.errors import UserError
from speakgr.model import pretrained
from speakgr.runs import export_results
from speakgr.runs.identity import FREE_SETTINGS
from speakgr.sids import from_tokens
from speakgr.utils.files import write_json
from support import plain_sid_score


@pytest.fixture
def lesson(smoke_run, tmp_path):
    """On a folder that `speakgr run` made, and so without snapshots."""
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    return open_lesson("smoke", out=folder, methods="sft", overrides="device=cpu")


def test_a_plain_run_is_reused_and_gains_a_last_snapshot(lesson, smoke_run):
    path = "sft/history.jsonl"
    assert (lesson.folder / path).read_bytes() == (smoke_run / path).read_bytes()
    [(step, snapshot)] = lesson.snapshots("sft").items()
    assert (step, snapshot["fkl"]) == (20, lesson.history("sft")[-1]["fkl"])
    assert list(lesson.rows) == ["base", "bm25", "dense", "untrained", "sft"]


def test_a_retrained_model_does_not_inherit_recordings(lesson):
    before = lesson.recorded("mechanism", "sft")
    shutil.rmtree(lesson.folder / "sft/model")
    (lesson.folder / "sft/measures.json").unlink()
    for other in ("speakgr", "adaptive"):
        shutil.rmtree(lesson.folder / other)
    again = open_lesson("smoke", out=lesson.folder, methods="sft", overrides="train.lr=0.01")
    assert again.recorded("mechanism", "sft") != before


def test_an_export_answers_without_a_model_and_holds_none_of_the_corpus(lesson, tmp_path):
    asked = [("geometry", "base")]
    asked += [(what, "sft") for what in ("searches", "rollouts", "mechanism", "snapshot")]
    answers = [lesson.recorded(*question) for question in asked]
    export_results(lesson.folder, tmp_path / "export")
    exported = Run(tmp_path / "export", "A copy", ["sft", "speakgr"])
    assert [exported.recorded(*question) for question in asked] == answers
    text = "".join(path.read_text("utf-8") for path in exported.folder.rglob("*.json*"))
    corpus = [*lesson.corpus.queries.values(), *lesson.corpus.documents.values()]
    assert not any(entry[:25] in text for entry in corpus)
    with pytest.raises(UserError, match="has no model"):
        exported.recorded("searches", "speakgr")


@torch.no_grad()
def test_the_shown_beams_are_those_of_the_measured_search(lesson):
    text, query = next(iter(lesson.shown_queries.items()))
    found = lesson.recorded("searches", "sft")[query]
    for before, after in pairwise(found["levels"]):
        assert all(sid[: sid.rindex("<")] in before for sid in after)
    sid, score = next(iter(found["levels"][1].items()))
    codes = from_tokens(sid.replace("><", "> <").split())
    expected = plain_sid_score(lesson.recorder.retriever("sft"), text, codes)
    assert score == pytest.approx(float(expected), abs=1e-4)

    def ranking(name):
        lines = map(str.split, (lesson.folder / name / "ranking.trec").read_text().splitlines())
        return [line[2].replace("%20", " ") for line in lines if line[0] == query]

    assert list(found["levels"][-1]) == ["".join(lesson.sids[id_]) for id_ in ranking("sft")]
    typed = lesson.recorder.search("sft", text)
    for name in ("bm25", "dense"):
        assert found[name] == typed[name] == ranking(name)[:3]


def test_only_leading_codes_count_as_a_shared_prefix():
    embeddings = torch.tensor([[1.0, 0.0], [0.6, 0.8], [0.0, 1.0]])
    assert similarity_by_prefix(embeddings, torch.tensor([[0, 1], [0, 2], [1, 2]])) == [
        {"shared": 0, "pairs": 2, "cosine": pytest.approx(0.4)},
        {"shared": 1, "pairs": 1, "cosine": pytest.approx(0.6)},
    ]


def test_jupyterlab_finds_the_folder_that_make_run_fills(tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    assert open_lesson("smoke", needs_training=False).folder == Path("../runs/sample-smoke")
    assert (tmp_path / "runs/sample-smoke/sids.json").exists()


@pytest.mark.parametrize(
    ("out", "existing", "found"),
    [
        ("mine", None, "runs/mine"),
        ("runs/mine", None, "runs/mine"),
        ("../runs/mine", None, "runs/mine"),
        ("mine", "notebooks/mine", "notebooks/mine"),  # where an earlier release put it
        ("runs/mine", "notebooks/runs/mine", "notebooks/runs/mine"),
        ("mine", "mine", "mine"),  # where `--out mine` puts it
    ],
)
def test_in_jupyterlab_out_lies_beside_the_default(out, existing, found, tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    if existing:
        write_json(tmp_path / existing / "manifest.json", {})
    assert lesson_folder(load_config("smoke"), out).resolve() == tmp_path / found
    assert lesson_folder(load_config("smoke"), tmp_path / "whole") == tmp_path / "whole"


def test_a_model_is_loaded_only_for_a_recording_that_needs_it(tmp_path, monkeypatch):
    loaded, load = [], pretrained.tiny_model
    monkeypatch.setattr(pretrained, "tiny_model", lambda n: loaded.append("base") or load(n))
    opened = recorder.open_model
    monkeypatch.setattr(recorder, "open_model", lambda *a: loaded.append(a[0].name) or opened(*a))
    given = {"out": tmp_path, "overrides": {"train.steps": [1, 4, 0]}}
    open_lesson("smoke", methods="sft", **given)
    loaded.clear()
    run = open_lesson("smoke", methods="sft,speakgr", **given)
    assert [list(run.snapshots(name))[-1] for name in run.methods] == [5, 5]
    run.recorded("geometry", "base")
    assert loaded == ["base"]  # to train with
    run.recorded("searches", "sft")
    assert loaded == ["base", "sft"]
    for what in ("rollouts", "mechanism"):
        run.recorded(what, "sft")
    assert loaded == ["base", "sft", "base"]


def test_the_papers_baselines_stand_in_the_one_setting_that_has_them():
    table = BeautifulSoup(views.paper_results("replay", "orbit@tau=0.007").data, "html.parser")
    cells = [cell.get_text() for cell in table.select("td")]
    assert cells == ["MS MARCO, Qwen3-0.6B", "0.590 / 8.67", "0.198 / 0.27"]


def test_the_reference_was_recorded_with_todays_course_profile():
    recorded, today = (
        flatten(c.model_dump()) for c in (reference_run().config, load_config("course"))
    )
    # These have no say: the sample is JSON with its own questions and text, and steps are given.
    idle = {"data.passage_words", "data.markdown", "data.held_out", "train.min_steps"}
    idle |= {"pseudo_queries.max_tokens", *FREE_SETTINGS}
    unused = ("orbit.", "soup.", "weight_decay.", "crn.")  # by any of its methods
    differing = {key for key in today if recorded[key] != today[key] and not key.startswith(unused)}
    assert differing <= idle


@pytest.mark.parametrize(
    ("methods", "message"), [("", "methods is empty"), ("sft@lr=1", "has no sft@lr=1"), (3, "is 3")]
)
def test_methods_that_cannot_be_shown(methods, message):
    with pytest.raises(UserError, match=message):
        open_lesson("reference", methods=methods)


def test_a_notebook_on_retrieval_refuses_histories_before_it_trains(tmp_path):
    with pytest.raises(UserError, match="notebook 09 takes histories"):
        open_lesson("smoke", "sample-shop", out=tmp_path, methods="sft")
