"""The `paper` profile, scaled down."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import datasets
import pytest
from transformers import T5Config, T5ForConditionalGeneration

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.data.readers import subsets
from speakgr.data.readers.sources import load_corpus
from speakgr.data.readers.subsets import NQ
from speakgr.errors import UserError
from speakgr.experiment import pipeline, run
from speakgr.model.pretrained import tiny_tokenizer
from speakgr.runs import indexing
from speakgr.stored import remove_documents
from support import read_records

SMALL = """
device = "cpu"
language.text = "sample"
model = { name = "tiny", bfloat16 = false }
sids = { embedder = "hashed", levels = 2, codes = 7, steps = 5 }
pseudo_queries = { model = "generator", per_document = 2, max_tokens = 6 }
train = { steps = [3, 4, 3], batch_size = 6, warmup_steps = 2, checkpoint_every = 2, document_words = 3 }
speak = { prompts = 2, max_tokens = 4, pool_size = 8, prompt_words = 3 }
evaluation = { blocks = 2, side_blocks = 2, block_tokens = 16, probe_blocks = 1, probe_tokens = 8, sample_tokens = 2 }
"""  # noqa: E501
COMMAND = ["run", "--profile", "paper", "--config", "small.toml"]


@pytest.fixture
def small(tmp_path, monkeypatch):
    """In the working folder: the settings, and a tiny query generator."""
    monkeypatch.chdir(tmp_path)
    Path("small.toml").write_text(SMALL)
    config = T5Config(
        vocab_size=259, d_model=16, d_ff=16, d_kv=8, num_layers=1, decoder_start_token_id=0
    )
    T5ForConditionalGeneration(config).save_pretrained("generator")
    tiny_tokenizer().save_pretrained("generator")
    return lambda **more: load_config("paper", {"data.source": "sample"} | more, "small.toml")


def write_natural_questions(folder):
    """The sample's first paragraphs as pages, in seven files for training and one for testing."""
    corpus = load_corpus("sample")
    rows = []
    for id_ in list(corpus.queries)[::3]:
        [title] = corpus.relevant(id_)
        words = corpus.documents[title].split()[:20]
        page = {"title": title, "tokens": {"token": words, "is_html": [False] * len(words)}}
        rows.append({"id": id_, "document": page, "question": {"text": corpus.queries[id_][:30]}})
    for number in range(8):
        name = f"train-{number}" if number else "validation-0"
        datasets.Dataset.from_list(rows[number::8]).to_parquet(folder / f"{name}.parquet")
    files = [{"split": split, "path": f"{split}-*"} for split in ("train", "validation")]
    card = json.dumps({"configs": [{"config_name": "default", "data_files": files}]})
    (folder / "README.md").write_text(f"---\n{card}\n---\n")


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_two_processes_killed_in_every_stage_end_as_an_unbroken_run(small, tmp_path):
    write_natural_questions(tmp_path / NQ)
    command = [*COMMAND, "--data", "nq320k", "--methods", "adaptive"]
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("killed_recipe.py"), *command],
        env=os.environ | {"SPEAKGR_DATA": str(tmp_path), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert "For nq320k, evaluation.beams is 100." in done.stderr
    assert "nq320k has 32 documents here, and 109739 as published" in done.stderr
    # One kill was in each of training's three stages.
    assert re.findall(r"Resuming adaptive after step (\d+)", done.stderr) == ["2", "4", "8"]

    for name in ("sids.json", "pseudo_queries.jsonl", "adaptive/ranking.trec"):
        assert Path("broken", name).read_bytes() == Path("unbroken", name).read_bytes()
    weights = "adaptive/model/model.safetensors"
    assert Path("broken", weights).read_bytes() == Path("unbroken", weights).read_bytes()
    assert not Path("broken/pieces").exists()
    broken, unbroken = (
        Counter(Path(f"{out}.calls").read_text().split()) for out in ("broken", "unbroken")
    )
    for stage in ("stream", "embed", "generate"):  # only what the two had in hand is done again
        assert 8 <= unbroken[stage] < broken[stage] <= unbroken[stage] + 2


def test_another_run_takes_the_vectors_and_the_pseudo_queries_of_the_first(small, monkeypatch):
    [*_, first] = run(small(), "first", ["sft"])
    shared = {"sids.file": "first/sids.json", "pseudo_queries.file": "first/pseudo_queries.jsonl"}
    shared["pseudo_queries.model"] = None
    opened = []
    plain = indexing.open_embedder
    monkeypatch.setattr(indexing, "open_embedder", lambda c: opened.append(c) or plain(c))
    [*_, second] = run(small(**shared), "second", ["sft"])
    assert not opened
    assert (second["mrr@10"], second["fkl"]) == (first["mrr@10"], first["fkl"])

    run(small(**shared, **{"data.split_seed": 1}), "other-queries", [])
    assert len(opened) == 1
    Path("first/manifest.json").unlink()  # vectors of unknown origin are not taken
    run(small(**shared), "no-manifest", [])
    assert len(opened) == 2


def test_a_run_that_trains_nothing_needs_no_generator(small):
    assert run(small(**{"pseudo_queries.model": "./missing"}), "run", [])


def test_recommendation_needs_no_generator(small):
    config = small(**{"data.source": "sample-shop", "pseudo_queries.model": "./missing"})
    assert run(config, "run", ["sft"])[-1]["method"] == "sft"


def test_a_fault_of_the_stream_is_not_laid_on_the_disk(tmp_path, monkeypatch):
    def reset(_row):
        raise ConnectionResetError

    write_natural_questions(tmp_path / NQ)
    monkeypatch.setenv("SPEAKGR_DATA", str(tmp_path))
    monkeypatch.setattr(subsets, "_nq_row", reset)
    with pytest.raises(UserError, match="Check the network"):
        subsets.cut_nq320k(tmp_path / "pieces")


def test_a_wrong_generator_is_refused_before_the_corpus_is_embedded(small, monkeypatch, capsys):
    Path("generator/config.json").write_text("{}")
    monkeypatch.setattr(indexing, "open_embedder", None)
    assert main([*COMMAND, "--data", "sample", "--out", "run"]) == 2
    assert "pseudo_queries.model" in capsys.readouterr().err


def test_removing_a_document_erases_the_pieces_of_a_stopped_run(small, monkeypatch):
    monkeypatch.setattr(pipeline, "fit", None)
    with pytest.raises(TypeError):
        run(small(), "run", ["sft"])
    assert list(Path("run/pieces").glob("doc2query/*"))
    remove_documents("run", next(iter(load_corpus("sample").documents)))
    assert not Path("run/pieces").exists()


def test_drift_is_probed_at_the_papers_step(small):
    run(small(**{"train.steps": [0, 0, 26], "pseudo_queries.model": None}), "run", ["sft"])
    probed = [line["step"] for line in read_records(Path("run/sft/history.jsonl")) if "fkl" in line]
    assert probed == [1, 2, 4, 8, 16, 25, 26]


@pytest.mark.parametrize(
    ("shape", "weight"),
    [(("qwen3", 2048), 0.25), (("gemma3_text", 1152), 0.25), (("qwen3", 1024), None)],
)
def test_a_local_model_gets_its_recipe(shape, weight, tmp_path, caplog):
    entries = dict(zip(("model_type", "hidden_size"), shape, strict=True))
    (tmp_path / "config.json").write_text(json.dumps(entries | {"num_hidden_layers": 28}))
    with caplog.at_level("INFO", logger="speakgr"):
        config = load_config("paper", {"model.name": str(tmp_path)})
    assert config.adaptive.stage_2_weight == weight
    assert f"adaptive.stage_2_weight is {weight}." in caplog.text


@pytest.mark.parametrize(("documents", "beams"), [(109_739, 100), (109_712, 100), (100_000, 10)])
def test_a_local_corpus_gets_its_recipe(documents, beams, tmp_path):
    (tmp_path / "corpus.jsonl").write_text("{}\n" * documents)
    for source in (tmp_path, tmp_path / "corpus.jsonl"):
        assert load_config("paper", {"data.source": str(source)}).evaluation.beams == beams


def test_without_data_the_recipe_has_the_papers_first_corpus():
    assert load_config("paper").data.source == "ms300k"
