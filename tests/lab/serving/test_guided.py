"""The search that BM25 guides: score = BM25 + w · log p(SID)."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from speakgr.adding import add_documents
from speakgr.cli import main
from speakgr.config import load_config
from speakgr.measure.bm25 import Bm25
from speakgr.serving import load_retriever, load_run
from speakgr.stored import read_stored, remove_documents
from speakgr.utils.files import read_json, write_json
from support import plain_sid_score

RELEASED = Path(__file__).parents[2] / "stored/bec51db/retrieval"


def ids(results):
    return [found.id for found in results]


@torch.no_grad()
def plain_ranking(folder, query, weight):
    """Scores every passage of the run, one at a time, and keeps each document's best."""
    retriever = load_retriever(folder, device="cpu")
    bm25 = Bm25(list(read_stored(folder).texts.values()), "english").scores(query).tolist()
    best = {}
    for document, sid, words in zip(retriever.documents, retriever.sids, bm25, strict=True):
        score = words + weight * plain_sid_score(retriever, query, sid.tolist()).item()
        best[document] = max(score, best.get(document, -torch.inf))
    return sorted(best.items(), key=lambda item: -item[1])


def test_bm25s_best_are_scored_exactly_even_if_no_beam_reaches_them(smoke_run):
    run = load_run(smoke_run, device="cpu")
    queries = ["Why do bees dance?", "What makes bread rise?", "How is molten glass blown?"]
    beams = load_run(smoke_run, device="cpu", guided=False).search(queries)
    missed = 0
    for query, results, reached in zip(queries, run.search(queries, k=2), beams, strict=True):
        expected = plain_ranking(smoke_run, query, run.weight)[:2]
        assert ids(results) == [id_ for id_, _ in expected]
        assert [one.score for one in results] == pytest.approx([s for _, s in expected], abs=1e-4)
        missed += len(set(ids(results)) - set(ids(reached)))
    assert missed


def test_the_stored_weight_is_used_and_a_document_is_its_best_passage(notes_run, tmp_path):
    folder = shutil.copytree(notes_run, tmp_path / "run")
    path = folder / "speakgr/model/retrieval.json"
    assert read_json(path)["search_weight"] == 0.1  # it has no real questions
    write_json(path, read_json(path) | {"search_weight": 2.0})
    query = "When are the hens fed and the chimney swept?"
    results = load_run(folder, device="cpu").search(query, k=100)
    expected = dict(plain_ranking(folder, query, 2.0))
    assert ids(results) == list(expected)
    assert {one.id: one.score for one in results} == pytest.approx(expected, abs=1e-4)


def test_a_query_that_shares_no_word_gets_the_models_ranking_beside_others_too(smoke_run):
    queries = ["zyxwv qqq", "and why?", "bees"]
    guided = load_run(smoke_run, device="cpu")
    alone = load_run(smoke_run, device="cpu", guided=False).search(queries)
    together = guided.search(queries)
    assert ids(guided.search(queries[0])) == ids(together[0]) == ids(alone[0])
    assert ids(together[1]) == ids(alone[1]) and ids(together[2]) != ids(alone[2])


def test_the_command_gives_the_guided_column_and_says_that_it_is_guided(smoke_run, capsys):
    command = ["search", str(smoke_run), "--queries", str(smoke_run / "test_queries.jsonl")]
    command += ["--judgments", str(smoke_run / "test_qrels.trec")]
    row = read_json(smoke_run / "speakgr/measures.json")["row"]
    assert main([*command, "--json"]) == 0
    score = json.loads(capsys.readouterr().out)["scores"]["mrr@10"]
    assert score == row["guided_mrr@10"] > row["mrr@10"]
    assert main(command) == 0
    printed = capsys.readouterr()
    assert printed.out.endswith(" speakgr-guided\n") and "| speakgr-guided |" in printed.err


def test_a_querys_own_document_is_no_candidate(smoke_run):
    run = load_run(smoke_run, device="cpu")
    first, second, *_ = ids(run.search("Why do bees dance?"))
    [results] = run.search(["Why do bees dance?"], own=[first])
    assert ids(results)[0] == second and first not in ids(results) and len(results) == 10


def test_one_long_document_does_not_crowd_out_bm25s_others(notes_run):
    search = load_run(notes_run, device="cpu")._search
    query = " ".join(text for text in search.texts if "hens" in text) + " chimney ferry boiler"
    scores = Bm25(search.texts, "english").scores(query)
    owners = search.collection.owners
    by_score = sorted(range(len(owners)), key=lambda row: -scores[row])
    documents = list(dict.fromkeys(owners[row] for row in by_score if scores[row]))
    rows = search.best_by_words(query, None)
    assert rows[:5] == by_score[:5] and len({owners[row] for row in rows[:5]}) < len(documents)
    assert list(dict.fromkeys(owners[row] for row in rows)) == documents


def test_added_words_are_found_and_removed_ones_no_longer_count(notes_run, tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "new/shed.md").write_text("The zyxwv shed is locked at dusk.", encoding="utf-8")
    folder = tmp_path / "run"
    add_documents(notes_run, tmp_path / "new", folder, overrides={"train.min_steps": 2})
    run = load_run(folder, device="cpu")
    assert ids(run.search("zyxwv"))[0] == run.ask("zyxwv").source.id == "shed.md"
    remove_documents(folder, ["shed.md"])
    assert "shed.md" not in ids(run.search("zyxwv"))
    assert max(found.score for found in run.search("zyxwv")) < 0  # so no passage has a BM25 score


def test_a_released_run_keeps_its_search_and_its_bm25_unless_guidance_is_asked_for():
    alone = {found.id: found.score for found in load_run(RELEASED, "sft", "cpu").search("queen")}
    guided = load_run(RELEASED, "sft", "cpu", guided=True).search("queen")
    gains = {found.id: found.score - 0.1 * alone[found.id] for found in guided}
    assert gains.pop("the bees") > 0.1 and list(gains.values()) == pytest.approx([0, 0], abs=1e-5)
    bm25 = load_run(RELEASED, "bm25", "cpu")
    assert ids(bm25.search("queen")) == ["the bees"] and not bm25.search("queens")


def test_the_papers_profiles_search_with_the_model_alone():
    assert load_config().search.guided
    assert not load_config("paper").search.guided and not load_config("replication").search.guided
