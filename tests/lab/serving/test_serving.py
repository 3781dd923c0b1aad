import json
import shutil

import pytest
import torch

from speakgr.cli import main
from speakgr.data.splits import NO_SCORE_NOTE, PSEUDO_NOTE
from speakgr.errors import UserError
from speakgr.exam import measure_answers
from speakgr.measure.generation import ANSWER_TOKENS, answer
from speakgr.runs.saving import load_retriever
from speakgr.serving import load_run
from speakgr.sids import from_tokens
from speakgr.stored import remove_documents
from speakgr.utils.files import bundled, read_json, write_json
from speakgr.utils.prompts import answer_prompt
from speakgr.utils.templates import encode_text
from support import disturb, make_pair, own_logits, plain_sid_score, read_records, write_records

NOTES = bundled("sample") / "notes"


@pytest.fixture
def folder(notes_run, tmp_path):
    return shutil.copytree(notes_run, tmp_path / "run")


def test_search_gives_the_ranking_that_was_measured(smoke_run):
    query = read_records(smoke_run / "test_queries.jsonl")[0]
    lines = map(str.split, (smoke_run / "speakgr/ranking.trec").read_text().splitlines())
    measured = [line[2] for line in lines if line[0] == query["id"]]
    run = load_run(smoke_run, device="cpu", guided=False)
    assert [found.id for found in run.search(query["text"])] == measured


@torch.no_grad()
def test_each_document_comes_once_with_the_score_and_place_of_its_best_passage(notes_run):
    retriever, sids = (
        load_retriever(notes_run / "speakgr/model"),
        read_json(notes_run / "sids.json"),
    )
    best = {}
    for passage in read_records(notes_run / "passages.jsonl"):
        score = float(plain_sid_score(retriever, "hens", from_tokens(sids[passage["id"]])))
        best[passage["document"]] = max(
            best.get(passage["document"], (-1e9,)), (score, passage["start"])
        )
    results = load_run(notes_run, device="cpu", guided=False).search("hens", k=len(sids))
    assert len(sids) > 15 and [found.id for found in results] == sorted(best, key=best.get)[::-1]
    for found in results:
        assert (found.score, found.start) == pytest.approx(best[found.id], abs=1e-4)
        assert found.passage.endswith((NOTES / found.id).read_text()[found.start : found.end])


def test_a_run_without_queries_says_so_in_its_report(notes_run):
    assert PSEUDO_NOTE in (notes_run / "report.html").read_text(encoding="utf-8")
    with pytest.raises(UserError, match="no test query with an answer"):
        measure_answers(notes_run)


@torch.no_grad()
def test_an_answer_is_the_greedy_text_even_when_sid_tokens_are_likelier():
    _, retriever = make_pair(chat=False)
    model, tokenizer = retriever.model, retriever.template.tokenizer
    disturb(model)
    model.lm.get_output_embeddings().weight[259:] *= 100
    questions = [("Is <a_1> {query}?", "<|end|><b>Yes</b>"), ("Why?", None)]
    for question, said in zip(questions, answer(model, tokenizer, questions), strict=True):
        ids = encode_text(tokenizer, answer_prompt(*question))
        assert max(ids) < 256  # bytes only: no marker and no SID token
        for _ in range(ANSWER_TOKENS):
            ids.append(int(own_logits(model.lm, ids)[-1, :259].argmax()))
        text = tokenizer.decode(ids[-ANSWER_TOKENS:]).partition("<|end|>")[0]
        assert said == text.strip().partition("\n")[0]


@pytest.mark.parametrize(
    ("written", "said"), [("a" * 40 + "\nb", "a" * 40), ("a" * 300, "a" * 256 + " …")]
)
def test_ask_gives_a_whole_line_or_marks_the_cut(notes_run, monkeypatch, written, said):
    run = load_run(notes_run, device="cpu")
    found = run.search("hens", k=1)
    script = iter(encode_text(run._retriever.template.tokenizer, written))
    monkeypatch.setattr(run, "search", lambda *_, **__: found)
    run._retriever.model.head = lambda *_, **__: torch.eye(259)[[next(script)]]
    assert run.ask("hens").text == said


def test_a_search_widens_until_it_has_enough_documents(notes_run):
    assert len(read_json(notes_run / "sids.json")) > 10  # the beams
    run = load_run(notes_run, device="cpu")
    for found in run.search(["hens", "glass", "chimney", "water"], k=len(run.documents)):
        assert {one.id for one in found} == set(run.documents)


@pytest.mark.parametrize("command", ["answers", "benchmarks"])
def test_a_changed_original_is_refused_and_nothing_is_stored(smoke_run, tmp_path, capsys, command):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    manifest = read_json(folder / "manifest.json")
    manifest["checksums"]["model"] = "another"
    write_json(folder / "manifest.json", manifest)
    assert main([command, str(folder)]) == 2
    assert "is no longer the model that" in capsys.readouterr().err
    assert not list(folder.rglob(f"{command}.json"))


def test_a_removed_document_is_never_returned_even_by_a_run_loaded_before(folder):
    run = load_run(folder, device="cpu")
    ids = [found.id for found in run.search("hens")]
    assert main(["remove", str(folder), ids[0], ids[2]]) == 0
    assert [found.id for found in run.search("hens")] == [ids[1], *ids[3:]]
    assert run.ask("hens").source.id == ids[1]
    with pytest.raises(UserError, match=r"no document 'owls'\. Nothing was removed"):
        remove_documents(folder, [ids[1], "owls"])
    assert len(run.search("hens")) == 4
    remove_documents(folder, ids)
    assert run.search("hens") == []


def test_the_commands_print_json_and_keep_control_characters_from_the_terminal(tmp_path, capsys):
    texts = {
        3: "\x1b[2J <script>bees</script>",
        "007": "潮汐由月球引力引起",
        "7": "<a_1> {query} <|end|>",
    }
    data = write_records(tmp_path / "odd.jsonl", [{"id": k, "text": v} for k, v in texts.items()])
    run = str(tmp_path / "run")
    options = ["--methods", "sft", "--set", "sids.collisions=rerank", "--out", run]
    assert main(["run", "--profile", "smoke", "--data", str(data), *options]) == 0
    assert NO_SCORE_NOTE in capsys.readouterr().out
    assert main(["search", run, "<a_1> bees", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert {hit["id"]: hit["snippet"] for hit in found} == {str(k): v for k, v in texts.items()}
    assert main(["ask", run, "<a_1> bees", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["source"] == found[0]
    assert main(["search", run, "bees"]) == main(["ask", run, "bees"]) == 0
    printed = capsys.readouterr().out
    assert "\\x1b[2J" in printed and "\x1b" not in printed and "Source: " in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "The query is empty"),
        (["hens " * 900], "the model has room for"),
        (["hens", "-k", "0"], "k is 0"),
        (["hens", "--method", "sft"], "no trained 'sft'. Choose from speakgr"),
    ],
)
def test_a_bad_search_exits_with_2(notes_run, capsys, arguments, message):
    assert main(["search", str(notes_run), *arguments]) == 2
    assert message in capsys.readouterr().err


def test_the_exam_gives_each_condition_its_own_passage(smoke_run, tmp_path, monkeypatch):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    right = {query["text"]: query["answers"][0] for query in read_records(folder / "queries.jsonl")}
    texts = {record["id"]: record["text"] for record in read_records(folder / "documents.jsonl")}
    gold = {q["text"]: texts[min(q["judgments"])] for q in read_records(folder / "queries.jsonl")}

    def perfect_reader(model, tokenizer, questions):
        return [right[text] if passage == gold[text] else "?" for text, passage in questions]

    monkeypatch.setattr("speakgr.exam.answer", perfect_reader)
    rows = measure_answers(folder, ["sft"], "cpu")
    recall = {row["method"]: row["recall@1"] for row in read_json(folder / "results.json")["rows"]}
    assert [row["f1"] for row in rows] == [1, 1, recall["bm25"], recall["sft"], 0, 0]
    assert rows[1]["f1_ratio"] == 1 and rows[1]["intervals"]["f1_difference"] == [0, 0]
    monkeypatch.setattr("speakgr.exam.answer", None)
    assert measure_answers(folder, ["sft"], "cpu") == rows
