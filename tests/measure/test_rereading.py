import json

import pytest

from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.measure.rereading import reread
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
        queries, reread(model, tokenizer, queries, [PASSAGES] * 3, 4), strict=True
    ):
        alone = likelihood(query, "")
        gains = {id_: likelihood(query, f"Passage: {PASSAGES[id_]}\n") - alone for id_ in "abcd"}
        assert found == pytest.approx(gains, abs=1e-4)
        assert list(found) == sorted(gains, key=gains.get, reverse=True)


def test_a_row_keeps_its_own_ranking_and_gains_the_reread_one(smoke_run, tmp_path, monkeypatch):
    def right_one_first(model, tokenizer, queries, results, depth):
        asked = map(json.loads, (smoke_run / "test_queries.jsonl").read_text().splitlines())
        assert [query["text"] for query in asked] == queries[-32:]
        relevant = (smoke_run / "test_qrels.trec").read_text().split()[2::4]
        relevant = map(list(json.loads((smoke_run / "sids.json").read_text())).index, relevant)
        return [dict.fromkeys([*found][::-1]) for found in results[:-32]] + [
            {id_: 1} for id_ in relevant
        ]

    monkeypatch.setattr("speakgr.measure.rereading.reread", right_one_first)
    row = run(load_config("smoke", {"evaluation.reread": 3}), tmp_path, ["sft"])[3]
    plain = json.loads((smoke_run / "results.json").read_text())["rows"][3]
    assert "reread_mrr@10" not in plain
    assert (row["mrr@10"], row["reread_mrr@10"]) == (plain["mrr@10"], 1)
    assert row["validation"]["reread_mrr@10"] != row["validation"]["mrr@10"]
