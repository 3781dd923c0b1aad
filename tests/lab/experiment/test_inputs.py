import numpy as np
import pytest

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.experiment.inputs import read_inputs
from speakgr.model.embedding import load_embedder
from speakgr.utils.files import bundled, read_json
from support import write_records


def test_each_drift_figure_reads_its_own_text():
    inputs = read_inputs(load_config("smoke", {"device": "cpu"}))
    files = {path.name: path.read_text("utf-8") for path in bundled("sample").glob("*.txt")}
    assert inputs.prose.prompts + inputs.prose.tuning == files["valid.txt"]
    sources = {
        "test": files["test.txt"],
        "other_text": files["stories.txt"],
        "validation": inputs.prose.tuning,
        "probe": inputs.prose.tuning,
    }
    for name, text in inputs.drift_texts.items():
        blocks = inputs.template.tokenizer.batch_decode(text.blocks)
        assert blocks and all(block in sources[name] for block in blocks)


def test_a_query_longer_than_the_context_is_refused(tmp_path):
    text = (bundled("sample") / "corpus.json").read_text("utf-8")
    path = tmp_path / "long.json"
    path.write_text(text.replace('"question": "', '"question": "' + "why " * 600, 1), "utf-8")
    with pytest.raises(
        UserError,
        match=r"long\.json, article 1, paragraph 1: the query 'honeybees-1-1' takes 2\d+ tokens",
    ):
        read_inputs(load_config("smoke", {"data.source": str(path)}))


def smoke(**overrides):
    return load_config("smoke", {"device": "cpu"} | overrides)


def test_the_sid_space_grows_with_the_passages_unless_the_user_set_it():
    inputs = read_inputs(smoke(data={"passage_words": 10}))
    passages, codes = len(inputs.collection.passages), inputs.config.sids.codes
    assert passages > 6**3 and (codes - 1) ** 3 < 4 * passages <= codes**3
    with pytest.raises(
        UserError, match=r"corpus\.json, article 6, paragraph 3: there is no SID left"
    ):
        read_inputs(smoke(data={"passage_words": 10}, sids={"codes": 6}))


def test_a_users_prompts_and_drift_text_take_the_place_of_ours(tmp_path):
    (tmp_path / "pool.csv").write_text("Prompt,chat\nSay <|end|>,true\nOnce upon,false\n")
    (tmp_path / "mine.txt").write_text("My own prose. " * 20)
    language = {"prompts": str(tmp_path / "pool.csv"), "drift_text": str(tmp_path / "mine.txt")}
    inputs = read_inputs(smoke(language=language))
    prompts, decode = (
        inputs.context(inputs.config, inputs.new_student()).prompts,
        inputs.template.tokenizer.decode,
    )
    assert list(map(decode, prompts)) == ["<|user|>Say <|end|><|end|><|assistant|>", "Once upon"]
    assert prompts[0].count(256) == 1  # the markup's own
    assert all("My own prose" in decode(block) for block in inputs.drift_texts["test"].blocks)
    assert "prompts" in inputs.checksums()


def test_a_users_embeddings_decide_the_sids(tmp_path):
    np.save(tmp_path / "mine.npy", np.eye(4)[np.arange(32) % 4])
    run(smoke(sids={"embeddings": str(tmp_path / "mine.npy")}), tmp_path / "run", [])
    first = [sid[0] for sid in read_json(tmp_path / "run/sids.json").values()]
    assert first == first[:4] * 8 and len(set(first)) == 4


@pytest.mark.parametrize(
    ("setting", "name", "content", "message"),
    [
        ("embeddings", "a.npy", np.ones((3, 4)), "Give one row for each"),
        ("embeddings", "a.npy", np.full((1, 4), np.nan), "is not finite"),
        ("embeddings", "a.npy", np.array([[print]]), "allow_pickle"),
        ("embeddings", "a.jsonl", {"id": "other", "embedding": [1]}, "lacks 1 document"),
        ("file", "a.json", {"Honeybees#0": ["<b_1>", "<a_1>"]}, "has the SID"),
        ("file", "a.json", {"Honeybees#0": [-1]}, "has the SID"),
    ],
)
def test_bad_embeddings_and_sids_are_named(tmp_path, setting, name, content, message):
    path = tmp_path / name
    np.save(path, content) if name.endswith(".npy") else write_records(path, [content])
    with pytest.raises(UserError, match=rf"{name}.*{message}"):
        read_inputs(smoke(data={"max_documents": 1}, sids={setting: str(path)}))


def test_embedding_in_chunks_gives_the_same_table(monkeypatch):
    texts, embed = [f"bees and tide{number}" for number in range(7)], load_embedder("hashed", "cpu")
    whole, _ = embed(texts, [])
    monkeypatch.setattr("speakgr.model.embedding.CHUNK", 3)
    assert embed(texts, [])[0].equal(whole) and len(whole.unique(dim=0)) == 7
