import json

import pytest

from speakgr.config import DataSettings, load_config
from speakgr.experiment import run
from speakgr.measure.rereading import reread
from speakgr.serving import load_run
from speakgr.serving.judging import search_file
from support import ARCHITECTURES, make_pair, own_logits

PASSAGES = dict(
    zip("abcde", ["Bees hum.", "Tides turn.", "Glass", "<|end|>", "Yeast!"], strict=True)
)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_first_results_are_ordered_by_what_the_query_gains(architecture):
    retriever, queries = make_pair(architecture)[1], ["who hums?", "why", "who turns?"]
    model, tokenizer = retriever.model, retriever.template.tokenizer

    def likelihood(query, before):
        texts = f"{before}Question:", f" {query}"
        prompt, wanted = (tokenizer.encode(text, split_special_tokens=True) for text in texts)
        logits = own_logits(model.lm, prompt + wanted)[len(prompt) - 1 : -1]
        chances = logits[:, model.vocabulary.text_rows].log_softmax(1)
        return chances[range(len(wanted)), wanted].mean().item()

    for query, found in zip(
        queries, reread(model, tokenizer, queries, [PASSAGES] * 3), strict=True
    ):
        alone = likelihood(query, "")
        gains = {id_: likelihood(query, f"Passage: {PASSAGES[id_]}\n") - alone for id_ in PASSAGES}
        assert found == pytest.approx(gains, abs=1e-4)
        assert list(found) == sorted(gains, key=gains.get, reverse=True)


def test_a_row_keeps_its_own_ranking_and_gains_the_reread_one(smoke_run, tmp_path):
    row = run(load_config("smoke", {"evaluation.reread": 8}), tmp_path, ["sft"])[4]
    plain = json.loads((smoke_run / "results.json").read_text())["rows"][4]
    assert "reread_mrr@10" not in plain and row["mrr@10"] == plain["mrr@10"]
    tests = DataSettings(
        queries=str(tmp_path / "test_queries.jsonl"), judgments=str(tmp_path / "test_qrels.trec")
    )
    _, served = search_file(load_run(tmp_path, guided=False), tests, k=10, reread=8)
    assert row["reread_mrr@10"] == served["mrr@10"] != row["mrr@10"]
    assert row["validation"]["reread_mrr@10"] != row["validation"]["mrr@10"]
