import json
import shutil

import ir_measures
import pytest
import torch
from safetensors.torch import load_file

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.data.readers.sources import load_corpus
from speakgr.experiment import fitting, pipeline, run
from speakgr.methods import Method
from support import read_records, without_cost, write_records

METHODS = ("sft", "speakgr", "adaptive")


def smoke(**overrides):
    return load_config("smoke", {"device": "cpu"} | overrides)


def rows_of(folder):
    rows = json.loads((folder / "results.json").read_text(encoding="utf-8"))["rows"]
    return {row["method"]: row for row in rows}


def assert_same_training(folder, other):
    weights = (load_file(path / "model/model.safetensors") for path in (folder, other))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    first, second = (without_cost(read_records(path / "history.jsonl")) for path in (folder, other))
    assert first == second
    for name in ("samples.json", "ranking.trec"):
        assert (folder / name).read_bytes() == (other / name).read_bytes()


def test_the_run_folder(smoke_run):
    rows = rows_of(smoke_run)
    assert list(rows) == ["base", "bm25", "dense", "untrained", *METHODS]
    assert rows["base"]["recall@1"] is rows["bm25"]["fkl"] is None
    sids = json.loads((smoke_run / "sids.json").read_text())
    assert list(sids) == [
        document["id"] for document in read_records(smoke_run / "documents.jsonl")
    ]
    assert len({tuple(sid) for sid in sids.values()}) == 32
    for method in METHODS:
        assert rows[method]["train_seconds"] > 0 and rows[method]["peak_memory_mb"] > 0
        assert rows[method]["validation"]["fkl"] != rows[method]["fkl"] > 0
        history = read_records(smoke_run / method / "history.jsonl")
        assert [line["step"] for line in history if "fkl" in line] == [1, 2, 4, 5, 10, 15, 20]
    assert not [*smoke_run.rglob("checkpoint*"), *smoke_run.rglob("*.partial")]


@pytest.mark.parametrize("method", ["bm25", "dense", "untrained", *METHODS])
def test_the_trec_files_give_the_reported_figures(smoke_run, method):
    qrels = list(ir_measures.read_trec_qrels(str(smoke_run / "test_qrels.trec")))
    ranking = list(ir_measures.read_trec_run(str(smoke_run / method / "ranking.trec")))
    row = rows_of(smoke_run)[method]
    for name, measure in [("recall@1", "R@1"), ("recall@10", "R@10"), ("mrr@10", "RR@10")]:
        expected = ir_measures.parse_measure(measure).calc_aggregate(qrels, ranking)
        assert row[name] == pytest.approx(expected)


def test_methods_differ_in_nothing_but_their_loss(tmp_path):
    run(smoke(), tmp_path, ["sft", "speakgr@weight=0"])
    names = ("sft", "speakgr@weight=0")
    weights = (load_file(tmp_path / name / "model/model.safetensors") for name in names)
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_interpolate_takes_sfts_weights_and_ends_as_if_it_had_trained(tmp_path, monkeypatch):
    run(smoke(), tmp_path / "alone", ["interpolate"])
    run(smoke(), tmp_path / "reused", ["sft"])
    monkeypatch.setattr("speakgr.training.loop.take_step", None)
    run(smoke(), tmp_path / "reused", ["interpolate"])
    assert_same_training(tmp_path / "alone/interpolate", tmp_path / "reused/interpolate")


def test_the_same_seed_gives_the_same_results_and_another_keeps_the_sids(smoke_run, tmp_path):
    rows = run(smoke(), tmp_path / "same")
    assert without_cost(rows) == without_cost(rows_of(smoke_run).values())
    other = run(smoke(seed=1), tmp_path / "other", ["sft"])
    assert other[-1]["fkl"] != rows_of(smoke_run)["sft"]["fkl"]
    for name in ("sids.json", "splits.json"):
        assert (tmp_path / "other" / name).read_bytes() == (smoke_run / name).read_bytes()


@pytest.mark.parametrize("stops", [[3], [7, 12], [20]])  # before, between and after checkpoints
def test_a_stopped_run_resumes_to_the_unbroken_runs_end(smoke_run, tmp_path, monkeypatch, stops):
    train, starts, pending = fitting.train, [], list(stops)

    def train_until_stopped(state, *arguments):
        def after_step(state):
            arguments[-1](state)
            if pending[:1] == [len(state.history)]:
                pending.pop(0)
                raise KeyboardInterrupt

        starts.append(len(state.history))
        train(state, *arguments[:-1], after_step)

    monkeypatch.setattr(fitting, "train", train_until_stopped)
    for _ in stops:
        with pytest.raises(KeyboardInterrupt):
            run(smoke(), tmp_path, ["adaptive"])
    run(smoke(), tmp_path, ["adaptive"])
    assert starts == [0, *((stop - 1) // 5 * 5 for stop in stops)]
    assert_same_training(tmp_path / "adaptive", smoke_run / "adaptive")


def test_finished_steps_are_not_done_again(smoke_run, tmp_path, monkeypatch):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    (folder / "sft/measures.json").unlink()  # as if stopped between saving and measuring
    for name in ("fit", "build_index", "measure_baseline"):
        monkeypatch.setattr(pipeline, name, lambda *_, name=name: pytest.fail(name))
    assert run(smoke(), folder) == list(rows_of(smoke_run).values())


def test_held_out_text_reaches_neither_batches_nor_prompts(tmp_path, monkeypatch):
    corpus, prompts, trained, train = load_corpus("sample"), [], [], fitting.train
    every_question = [{"_id": "Bread#0", "queries": list(corpus.queries.values())}]
    file = str(write_records(tmp_path / "pseudo.jsonl", every_question))

    class Spy(Method):
        def prepare(self, context):
            prompts.extend(context.tokenizer.batch_decode(context.prompts))

    def spy_on_batches(state, retriever, sids, batches, *rest):
        trained.extend(query for batch in batches for query in batch.queries)
        train(state, retriever, sids, batches, *rest)

    monkeypatch.setattr(fitting, "train", spy_on_batches)
    config = smoke(
        pseudo_queries={"file": file},
        speak={"pool_size": 4000, "prompt_words": 12},
        train={"steps": [1, 24, 16]},
    )
    run(config, tmp_path / "run", [Spy()])

    splits = json.loads((tmp_path / "run/splits.json").read_text())
    for seen in ("\n".join(prompts), "\n".join(trained)):
        assert {query for query, text in corpus.queries.items() if text in seen} == {
            *splits["train"]
        }
    prose = pipeline.read_inputs(config).prose
    assert all(prefix in prose.prompts for prefix in prompts[::2])
    assert prose.tuning.split("\n")[0] not in prose.prompts


def test_with_rerank_the_headline_is_what_a_search_gives_and_the_models_own_stands_beside(
    tmp_path, capsys
):
    config = smoke(
        sids={"collisions": "rerank", "levels": 2, "codes": 6}, train={"steps": [1, 0, 0]}
    )
    row = run(config, tmp_path, ["sft"])[-1]
    sids = json.loads((tmp_path / "sids.json").read_text())
    diagnostics = json.loads((tmp_path / "sid_diagnostics.json").read_text())["final"]
    assert diagnostics["collision_rate"] == 1 - len({tuple(sid) for sid in sids.values()}) / 32 > 0
    assert row["mrr@10"] > row["unreranked"]["mrr@10"]
    capsys.readouterr()
    queries = str(tmp_path / "test_queries.jsonl")
    assert main(["search", str(tmp_path), "--queries", queries, "--no-guided"]) == 0
    ranking = capsys.readouterr().out
    assert ranking == (tmp_path / "sft/ranking.trec").read_text()
    first = [tuple(sids[line.split()[2]]) for line in ranking.splitlines()[:10]]
    assert first == sorted(first, key=first.index)  # it orders only those that share a SID
    qrels = ir_measures.read_trec_qrels(str(tmp_path / "test_qrels.trec"))
    ndcg = (ir_measures.nDCG @ 10).calc_aggregate(qrels, ir_measures.read_trec_run(ranking))
    assert row["ndcg@10"] == pytest.approx(ndcg)


def test_a_beir_folder_with_test_queries_only_trains_on_two_stages(tmp_path):
    corpus, data = load_corpus("sample").first(6), tmp_path / "beir"
    (data / "qrels").mkdir(parents=True)
    for name, texts in [("corpus", corpus.documents), ("queries", corpus.queries)]:
        write_records(data / f"{name}.jsonl", [{"_id": k, "text": v} for k, v in texts.items()])
    lines = (f"{query}\t{corpus.relevant(query)[0]}\t1\n" for query in corpus.queries)
    (data / "qrels/test.tsv").write_text("".join(lines))
    row = run(smoke(data={"source": str(data)}), tmp_path / "run", ["speakgr"])[-1]
    assert (row["steps"], row["recall@10"], row["validation"]["recall@1"]) == (15, 1.0, None)


def test_a_method_that_ends_at_chance_says_so(tmp_path, caplog):
    config = smoke(
        **{"train.steps": [60, 0, 0], "data.max_documents": 8, "model.sid_start": "noise"}
    )
    run(config, tmp_path, ["sft", "sft@lr=1e-9"])
    warned = [line.split()[0] for line in caplog.messages if "a blind guess" in line]
    assert warned == ["sft@lr=1e-9"]


def test_an_orbit_that_never_merged_says_so(tmp_path, caplog):
    config = smoke(**{"train.steps": [1, 1, 1], "data.max_documents": 8})
    run(config, tmp_path, ["orbit@tau=1e-9", "orbit@tau=0.9"])
    warned = [line.split()[0] for line in caplog.messages if "never merged" in line]
    assert warned == ["orbit@tau=0.9"]
