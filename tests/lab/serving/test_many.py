import json
import shutil
import subprocess
import sys

import pytest

from speakgr.adding import add_documents
from speakgr.cli import main
from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.runs.search import Search
from speakgr.serving import load_run
from speakgr.stored import read_stored, remove_documents
from speakgr.utils.files import read_json
from support import read_records, write_records


@pytest.mark.parametrize("method", ["speakgr", "bm25", "dense"])
def test_a_file_of_the_test_queries_gives_the_runs_own_ranking_and_scores(
    method, smoke_run, capsys
):
    command = ["search", str(smoke_run), "--method", method, "--no-guided"]
    command += ["--queries", str(smoke_run / "test_queries.jsonl")]
    assert main(command) == 0
    assert capsys.readouterr().out == (smoke_run / method / "ranking.trec").read_text()
    assert (
        main([*command, "--judgments", str(smoke_run / "test_qrels.trec"), "--json", "-k", "1"])
        == 0
    )
    scores = json.loads(capsys.readouterr().out)["scores"]
    row = read_json(smoke_run / method / "measures.json")["row"]
    assert (scores["queries"], scores["mrr@10"]) == (32, row["mrr@10"])


def test_queries_that_the_run_trained_on_are_ranked_and_not_scored(smoke_run, tmp_path, capsys):
    splits = read_json(smoke_run / "splits.json")
    records = [
        {"text": query["text"].upper(), "doc_id": min(query["judgments"])}
        for query in read_records(smoke_run / "queries.jsonl")
        if query["id"] not in splits["validation"]
    ]
    file = write_records(tmp_path / "all.jsonl", records)
    assert main(["search", str(smoke_run), "--method=bm25", "--queries", str(file), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert len(printed["results"]) == len(records)
    scores = printed["scores"]
    assert (scores["queries"], scores["trained_on"]) == (32, len(splits["train"]))
    row = read_json(smoke_run / "bm25/measures.json")["row"]
    assert scores["mrr@10"] == pytest.approx(row["mrr@10"])


def test_given_pseudo_queries_are_not_scored_unless_they_were_held_out(smoke_run, tmp_path, capsys):
    held_out = read_records(smoke_run / "test_queries.jsonl")[0]["text"]
    pseudo = write_records(
        tmp_path / "p.jsonl", [{"_id": "Bread#0", "queries": ["Rye?", held_out]}]
    )
    asked = [{"text": text, "doc_id": "Bread#0"} for text in ("rye?", held_out, "Spelt?")]
    file = write_records(tmp_path / "asked.jsonl", asked)
    brief = {"train.steps": [0, 1, 0]}
    folder = tmp_path / "run"
    run(load_config("smoke", brief | {"pseudo_queries.file": str(pseudo)}), folder, ["sft"])
    more = write_records(tmp_path / "more.jsonl", [{"id": "owl", "text": "Owls hoot at night."}])
    add_documents(folder, more, tmp_path / "added", overrides=brief)

    def counts(folder):
        assert main(["search", str(folder), "--method=bm25", f"--queries={file}", "--json"]) == 0
        scores = json.loads(capsys.readouterr().out)["scores"]
        return scores["queries"], scores["trained_on"]

    assert counts(folder) == counts(tmp_path / "added") == (2, 1)
    (folder / "given_pseudo_queries.jsonl").unlink()  # which earlier releases did not write
    assert counts(folder) == (2, 1)


def test_dense_search_gives_one_passage_of_a_document_however_long(notes_run):
    collection = read_stored(notes_run)
    search = Search(notes_run, load_config("smoke"), collection)
    [found] = search.passages("dense", ["chimney swept"], depth=2)
    assert collection.is_cut and len({match.document for match in found}) == len(found) == 2


def test_a_list_gives_what_each_query_does_alone(smoke_run):
    run = load_run(smoke_run)
    texts = [query["text"] for query in read_records(smoke_run / "test_queries.jsonl")[:4]]

    def ids(results):
        return [[one.id for one in found] for found in results]

    reread = ids(run.search(texts, 4, reread=3))
    assert (
        reread == ids(run.search(text, 4, reread=3) for text in texts) != ids(run.search(texts, 4))
    )
    assert [own[3] for own in reread] == [own[3] for own in ids(run.search(texts, 4))]
    assert run.search([]) == []
    with pytest.raises(UserError, match="Query 2 is empty"):
        run.search(["bees", " "])


@pytest.mark.parametrize("method", ["bm25", "dense"])
def test_a_baseline_shows_the_passage_that_fits_and_no_removed_one(method, notes_run, tmp_path):
    folder = shutil.copytree(notes_run, tmp_path / "run")
    run = load_run(folder, method)
    [best] = run.search("chimney swept", 1)
    assert best.id == "stove.md" and "swept" in best.passage
    remove_documents(folder, ["stove.md"])
    assert "stove.md" not in [one.id for one in run.search("chimney swept")]
    with pytest.raises(UserError, match="no model to read with"):
        run.ask("When?")


def test_a_query_or_a_file_but_not_both(smoke_run, capsys):
    assert main(["search", str(smoke_run), "bees", "--queries", "q.csv"]) == 2
    assert main(["search", str(smoke_run), "--queries", "q.csv"]) == 2
    assert "--queries: q.csv does not exist" in capsys.readouterr().err


def test_a_search_imports_no_library_that_only_training_needs(smoke_run):
    """Together they would add a quarter to a cold start. transformers may load some itself."""
    code = f"""
import sys, transformers
transformers.AutoModelForCausalLM.from_pretrained({str(smoke_run / "sft/model")!r})
bare = set(sys.modules)
from speakgr.cli import main
assert main(["search", {str(smoke_run)!r}, "bees"]) == 0
assert not (set(sys.modules) - bare) & {{"sklearn", "pandas", "scipy.optimize", "datasets"}}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
