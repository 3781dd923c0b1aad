"""`speakgr remove` erases a document from a run's folder, and from all later training."""

import os
import shutil

import pytest
from safetensors.torch import load_file

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.data.checksums import checksum
from speakgr.errors import UserError
from speakgr.exam import measure_answers
from speakgr.experiment import run
from speakgr.methods import Method, SpeakGR
from speakgr.serving import load_run
from speakgr.stored import read_stored, remove_documents
from speakgr.utils.files import bundled, read_json, write_json, write_text
from support import read_records, write_records

SECRET = " ".join(f"The zyxwv vault {n} opens to zyxwv words at zyxwv {n}." for n in range(40))
SETTINGS = {"device": "cpu", "language.text": "sample", "train.steps": [2, 2, 2]}


class Watched(Method):
    """Fails if any of the secret reaches it."""

    def prepare(self, context):
        seen = [*context.passages, *context.tokenizer.batch_decode(context.prompts)]
        assert "zyxwv" not in " ".join(seen)

    def edit_batch(self, batch, step):
        assert "zyxwv" not in " ".join(batch.queries)
        return batch


class Stopped(SpeakGR):
    def edit_batch(self, batch, step):
        if step.index == 2 and os.getenv("STOP"):
            raise KeyboardInterrupt
        return batch

    def take_rollouts(self, step):
        rollouts = super().take_rollouts(step)
        prompts = self.context.tokenizer.batch_decode([rollout.prompt for rollout in rollouts])
        assert os.getenv("STOP") or "zyxwv" not in " ".join(prompts)
        return rollouts


def telling(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"zyxwv" in path.read_bytes()]


def config_for(notes, **more):
    return load_config("smoke", SETTINGS | {"data.source": str(notes)} | more)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("secret")
    notes = shutil.copytree(bundled("sample") / "notes", root / "notes")
    (notes / "code.md").write_text(f"# zyxwv\n\n{SECRET}")
    run(config_for(notes), root / "run", ["sft"])
    return root


@pytest.fixture
def root(made, tmp_path):
    return shutil.copytree(made, tmp_path / "root")


@pytest.mark.parametrize("source", ["still there", "gone", "removed by an earlier release"])
def test_the_text_leaves_the_folder_and_a_new_method_never_sees_it(root, source, capsys):
    folder = root / "run"
    write_text(folder / "executed/02.html", SECRET)
    write_text(folder / "sft/recorded/asked.json", SECRET)
    tests = len(read_records(folder / "test_queries.jsonl"))
    if source == "removed by an earlier release":
        text = read_stored(folder).corpus.documents["code.md"]
        write_json(folder / "removed.json", {"code.md": checksum(text)})
        assert "zyxwv" not in repr(read_stored(folder))
        assert "code.md" not in [one.id for one in load_run(folder, "dense").search("zyxwv")]
    else:
        assert main(["remove", str(folder), "code.md"]) == 0
        assert "weights that it has already trained saw" in capsys.readouterr().out
        assert not telling(folder)
    if source == "gone":
        (root / "notes/code.md").unlink()

    rows = run(config_for(root / "notes"), folder, [Watched()])
    assert not telling(folder)
    assert [row["method"] for row in rows][3:] == ["untrained", "sft", "Watched"]
    left = len(read_records(folder / "test_queries.jsonl"))
    for name in ("bm25", "untrained", "sft", "Watched"):
        assert len(read_json(folder / name / "measures.json")["items"]["mrr@10"]) == left < tests
        assert "code.md" not in (folder / name / "ranking.trec").read_text()
    vectors = load_file(folder / "embeddings.safetensors")["documents"]
    assert len(vectors) == len(read_json(folder / "sids.json"))
    assert run(config_for(root / "notes"), folder, ["sft"]) == rows

    (root / "notes/bins.txt").write_text("Another text.")
    with pytest.raises(UserError, match="holds a different run"):
        run(config_for(root / "notes"), folder, ["sft"])


def test_given_sids_and_pseudo_queries_may_lose_a_removed_document_but_not_change(tmp_path):
    def rerun(sids, word="Which"):
        documents = [{"id": id_, "text": f"A note on {id_}, and more."} for id_ in sids]
        pseudo = [{"_id": id_, "queries": [f"{word} {id_} text?"]} for id_ in sids]
        write_json(tmp_path / "sids.json", sids)
        files = {
            "sids.file": str(tmp_path / "sids.json"),
            "pseudo_queries.file": str(write_records(tmp_path / "pseudo.jsonl", pseudo)),
        }
        source = write_records(tmp_path / "documents.jsonl", documents)
        return run(config_for(source, **files), tmp_path / "run", [])

    kept = {"a": [0, 1], "b": [1, 0], "c": [1, 1]}
    rerun(kept | {"zyxwv": [2, 2]})
    remove_documents(tmp_path / "run", "zyxwv")
    assert "zyxwv" not in (tmp_path / "run/given_pseudo_queries.jsonl").read_text()
    assert rerun(kept)
    with pytest.raises(UserError, match="different run: the SIDs or embeddings changed"):
        rerun(kept | {"c": [0, 0]})
    with pytest.raises(UserError, match="different run: the pseudo_queries changed"):
        rerun(kept, "What")


def test_an_unfinished_method_resumes_without_the_samples_that_it_had_drawn(root, monkeypatch):
    config = config_for(root / "notes", train={"checkpoint_every": 1}, speak={"prompts": 16})
    monkeypatch.setenv("STOP", "1")
    with pytest.raises(KeyboardInterrupt):
        run(config, root / "run", [Stopped()])
    begun = read_records(root / "run/Stopped/history.jsonl")
    remove_documents(root / "run", "code.md")
    (root / "notes/code.md").unlink()
    monkeypatch.delenv("STOP")
    run(config, root / "run", [Stopped()])
    history = read_records(root / "run/Stopped/history.jsonl")
    assert history[:2] == begun and len(history) > 2


def test_the_exam_asks_nothing_of_a_removed_document(smoke_run, tmp_path, monkeypatch):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    first, *others = read_records(folder / "documents.jsonl")
    read = []

    def reader(model, tokenizer, questions):
        read.extend(passage for _, passage in questions)
        return [""] * len(questions)

    monkeypatch.setattr("speakgr.exam.answer", reader)
    measure_answers(folder, ["sft"], "cpu")
    assert first["text"] in read
    read.clear()
    remove_documents(folder, [first["id"]])
    measure_answers(folder, ["sft"], "cpu")
    assert set(read) == {None, *(document["text"] for document in others)}
