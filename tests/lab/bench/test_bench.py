import json

import pytest
import torch

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.decoding import build_trie
from speakgr.model.pretrained import load_original, tiny_model
from speakgr.model.rollouts import roll_out
from speakgr.settings import SpeakSettings
from speakgr_bench import stock
from speakgr_bench.gauges import Finding, peak_bytes
from speakgr_bench.peers import Trl
from speakgr_bench.random_weights import with_random_weights
from speakgr_bench.scale import measure_stages
from speakgr_bench.suite import bench
from support import disturb, make_pair, own_logits

CPU = torch.device("cpu")


def test_the_bench_prints_its_ratios_as_json(capsys, monkeypatch):
    def clock(work, device):
        """The place of a work in its round is its time."""
        round_, which = (*work.args, work.func.__module__), (work.func, work.keywords)
        if round_ != rounds[-1][0] or which in rounds[-1][1:]:
            rounds.append([round_])
        rounds[-1].append(which)
        work()
        return len(rounds[-1]) - 1

    rounds = [[None]]
    monkeypatch.setattr("speakgr_bench.gauges.seconds", clock)
    monkeypatch.setattr("speakgr_bench.gauges.REPEATS", 2)
    assert main(["bench", "--profile", "smoke", "--device", "cpu", "--json"]) == 0
    printed = capsys.readouterr()
    rows = json.loads(printed.out)
    assert [list(row) for row in rows] == [["name", "ours", "stock", "ratio", "low", "high"]] * 14
    # Each timing took as long as its place in its round: 1 s, 2 s, and so on.
    assert [rows[0][key] for key in ("ours", "stock", "ratio")] == [1, 2, 2]
    assert [row["ratio"] for row in rows[1:4]] == pytest.approx([4 / 3, 15 / (8 + 7 / 3), 15 / 13])
    assert (rows[4]["name"], rows[4]["ratio"]) == ("SpeakGR over SFT", pytest.approx(8 + 7 / 3))
    assert [row["ratio"] for row in rows[-2:]] == pytest.approx([2, 6 / (5 + 4 / 3)])  # TRL's
    assert [rows[5][key] for key in ("ours", "stock")] == [1 / 4, 2 / 4]  # four queries at once
    assert rows[9]["name"].startswith("trie") and rows[9]["ratio"] > 10
    assert "Median seconds: our shuffled 1, stock shuffled 2," in printed.err


@pytest.mark.parametrize(
    ("part", "function"),
    [
        ("steps", "retrieval_loss"),
        ("steps", "speak_loss"),
        ("kl", "dense_kl"),
        ("orbit", "sign_dissimilarity"),
    ],
)
def test_a_path_that_gives_another_answer_is_not_timed(monkeypatch, part, function):
    right = getattr(stock, function)
    monkeypatch.setattr(stock, function, lambda *arguments: 1.5 * right(*arguments))
    with pytest.raises(AssertionError, match="not the stock way's"):
        bench(load_config("smoke", {"device": "cpu"}), [part])


def test_generate_finds_the_sids_that_we_find():
    _, retriever = make_pair(codes=16)
    sids, queries = torch.randint(16, (300, 3)).unique(dim=0), ["Bees?", "How the tides turn"]
    found, _ = stock.search(retriever, queries, stock.dict_trie(sids.tolist()), beams=5)
    ours = retriever.search(queries, build_trie(sids), beams=5)
    assert found.tolist() == [[sids[row].tolist() for [row], _ in hits] for hits in ours]


def test_a_prefix_function_finds_sids_of_the_corpus():
    sids = torch.randint(16, (300, 3)).tolist()
    retriever = make_pair(codes=16)[1]
    found, _ = stock.search(retriever, ["a", "bee"], stock.dict_trie(sids), 5, by_prefix=True)
    assert all(sid in sids for sid in found.flatten(0, 1).tolist()) and found.shape == (2, 5, 3)


@pytest.mark.parametrize("flat", [False, True])
def test_trl_trains_on_the_sid_alone_in_either_layout(flat, tmp_path):
    retriever, queries, sids = make_pair()[1], ["Bees?", "How tides turn"], [[0, 1, 2], [3, 3, 1]]
    losses = []
    for query, sid in zip(queries, sids, strict=True):
        target = retriever.model.vocabulary.sid_ids(sid)
        logits = own_logits(retriever.model.lm, retriever.template.encode(query) + target)
        losses += -logits[-4:-1].log_softmax(1)[range(3), target]
    trl = Trl(retriever, load_config("smoke"), str(tmp_path))
    loss = trl.tune(queries, torch.tensor(sids), flat)
    assert loss == pytest.approx(torch.stack(losses).mean().item(), rel=1e-4)


def test_a_ratio_is_of_medians_and_its_spread_of_rounds():
    record = Finding("x", [1, 2, 4], [3, 3, 8]).record()
    assert [record[key] for key in ("ratio", "low", "high")] == [1.5, 1.5, 3]


def test_generate_and_our_sampler_agree_when_greedy():
    model, prompts = make_pair()[1].model, [[5, 6, 7], [9]]
    disturb(model)
    ours = roll_out(model, prompts, seed=0, max_tokens=6, top_k=1)
    theirs = stock.sample(model, prompts, {256}, SpeakSettings(max_tokens=6, top_k=1))
    assert theirs.tolist() == [rollout.sample for rollout in ours]


def test_the_gauges_on_work_of_a_known_size():
    def one_after_another():
        for _ in range(3):
            torch.ones(1000) + torch.ones(1000)

    assert peak_bytes(one_after_another, CPU) == 3 * 4000


def test_every_stage_of_the_scale_is_measured():
    rows = measure_stages(60)
    assert [row["stage"] for row in rows] == ["embedding", "quantising", "trie", "batches"]
    assert all(row["documents"] == 60 and row["seconds"] > 0 for row in rows)


def test_random_weights_have_the_models_shape_and_all_its_text_rows(monkeypatch):
    shape = tiny_model(9000).config
    monkeypatch.setattr("speakgr_bench.random_weights.read_architecture", {"no/such": shape}.get)
    with with_random_weights(load_config("smoke", {"model.name": "no/such"})) as config:
        teacher, tokenizer = load_original(config.model.name)
    assert (teacher.vocabulary.text_size, teacher.hidden_size) == (9000, 32)
    text = "A bicycle wheel is strong"
    assert (len(tokenizer.encode(text)), tokenizer.decode(tokenizer.encode(text))) == (5, text)


def test_in_bfloat16_the_search_is_checked_in_float32(monkeypatch):
    right, precisions = stock.search, []

    def search(retriever, *arguments):
        precisions.append(retriever.model.autocast)
        sids, scores = right(retriever, *arguments)
        return sids, scores * (1.13 if retriever.model.autocast else 1)  # another beam was pruned

    monkeypatch.setattr(stock, "search", search)
    monkeypatch.setattr("speakgr_bench.gauges.REPEATS", 1)
    bench(load_config("smoke", {"device": "cpu", "model.bfloat16": True}), ["search"])
    assert precisions == [False, True, True] * 2 + [True]  # the last is by prefix
