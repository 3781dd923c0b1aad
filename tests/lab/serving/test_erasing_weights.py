"""`speakgr remove` and `speakgr add` take a document's words out of a run's SID embeddings."""

import os
import shutil

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from speakgr import stored
from speakgr.adding import add_documents
from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.methods import Method
from speakgr.model.pretrained import tiny_model, tiny_tokenizer
from speakgr.runs import erasing
from speakgr.serving import load_run
from speakgr.stored import remove_documents
from speakgr.utils.files import read_json, write_json
from speakgr.utils.templates import encode_text
from support import read_records, write_records

# A token is a byte here, so each document has letters of its own.
TEXTS = {"a": "abc", "d": "def", "g": "ghi", "j": "jkl", "m": "mno", "secret": "XYZ"}
SIDS = {"a": [0, 0], "d": [1, 1], "g": [1, 2], "j": [2, 1], "m": [2, 2], "secret": [0, 3]}
FIRST_SID = len(tiny_tokenizer())
HIDDEN = 256


class Averaging(Method):
    """Keeps copies of the embeddings, and stops at its third step if it is told to."""

    def prepare(self, context):
        table = context.student.lm.get_output_embeddings().weight.detach()
        self.state = {"whole": table.clone(), "codes": table[FIRST_SID:].clone()}
        self.state["importance"] = torch.ones_like(table)

    def edit_batch(self, batch, step):
        if step.index == 2 and os.getenv("STOP"):
            raise KeyboardInterrupt
        return batch

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def config_in(root):
    settings = {
        "device": "cpu",
        "language.text": "sample",
        "model.name": str(root / "lm"),
        "model.sid_start": "documents",
        "data.source": str(root / "documents.jsonl"),
        "sids.file": str(root / "sids.json"),
        "train": {"steps": [2, 2, 0], "lr": 1e-4, "checkpoint_every": 1},
        "evaluation": {"blocks": 2, "side_blocks": 2, "sample_tokens": 2},
    }
    return load_config("smoke", settings)


def write_documents(root, texts, name="documents"):
    records = [{"id": id_, "text": text} for id_, text in texts.items()]
    return write_records(root / f"{name}.jsonl", records)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A model with an untied head, trained whole, under an adapter and with a correction."""
    root = tmp_path_factory.mktemp("erasing")
    tiny_model(FIRST_SID, hidden_size=HIDDEN, tie_word_embeddings=False).save_pretrained(
        root / "lm"
    )
    tiny_tokenizer().save_pretrained(root / "lm")
    write_documents(root, TEXTS)
    write_json(root / "sids.json", SIDS)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP", "1")
        run(config_in(root), root / "run", ["sft", "gated_lora", "crn", Averaging()])
    return root


@pytest.fixture
def root(made, tmp_path):
    return shutil.copytree(made, tmp_path / "root")


def nearness(path, letters):
    """Return, for each table in a file, how far each code reaches along these letters.

    It is a cosine for a code of the usual length. A reset code may be too short to have one.
    """
    tensors = load_file(path)
    tables = [one for key, one in tensors.items() if key.endswith(("tokens.weight", "head.weight"))]
    if "method/whole" in tensors:
        whole = tensors["method/whole"]
        tables += [whole, torch.cat([whole[:FIRST_SID], tensors["method/codes"]])]
    centred = torch.stack([table - table[:FIRST_SID].mean(0) for table in tables])
    words = centred[:, encode_text(tiny_tokenizer(), letters)].sum(1, keepdim=True)
    codes = centred[:, FIRST_SID:]
    lengths = codes.norm(dim=-1)
    usual = lengths.maximum(lengths.mean(1, keepdim=True) / 2)
    return (codes * F.normalize(words, dim=-1)).sum(-1) / usual


def weights_files(folder):
    return sorted([*folder.glob("*/model/model.safetensors"), *folder.glob("*/checkpoint.*")])


def assert_erased(folder):
    for path in weights_files(folder):
        assert nearness(path, "XYZ").abs().max() < 0.25, path
        assert (nearness(path, "abc")[:, 0] > 0.5).all(), path


def test_every_model_and_checkpoint_loses_the_words_and_training_goes_on(root):
    folder = root / "run"
    assert len(weights_files(folder)) == 4
    for path in weights_files(folder):
        assert (nearness(path, "XYZ")[:, [0, 7]] > 0.5).all()
    begun = read_records(folder / "Averaging/history.jsonl")
    remove_documents(folder, "secret")
    assert_erased(folder)
    for method in ("sft", "gated_lora", "crn"):
        assert len(load_run(folder, method, "cpu").search("abc")) == 5
        assert read_json(folder / method / "model/retrieval.json")["checksums"]
    up = load_file(folder / "crn/model/adapter/correction.safetensors")["up"]
    torch.testing.assert_close(up[7], up[4:7].mean(0))
    checkpoint = load_file(folder / "Averaging/checkpoint.safetensors")
    assert not [key for key in checkpoint if key.startswith("optimiser/")]
    assert checkpoint["method/importance"].eq(1).all()

    finished = (folder / "sft/model/model.safetensors").read_bytes()
    run(config_in(root), folder, [Averaging()])
    history = read_records(folder / "Averaging/history.jsonl")
    assert history[:2] == begun and len(history) == 4
    assert (folder / "sft/model/model.safetensors").read_bytes() == finished
    assert_erased(folder)


@pytest.mark.parametrize("files_written", [1, 4])
def test_an_interrupted_removal_is_finished_by_the_next_command(root, files_written, monkeypatch):
    written = []

    def write_and_stop(path, *content, write=erasing.write_tensors):
        write(path, *content)
        written.append(path)
        if len(written) == files_written:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(erasing, "write_tensors", write_and_stop)
        remove_documents(root / "run", "secret")
    assert len(load_run(root / "run", "crn", "cpu").search("abc")) == 5
    write_documents(root, {id_: text for id_, text in TEXTS.items() if id_ != "secret"})
    if files_written == 1:
        remove_documents(root / "run", "secret")
    else:
        run(config_in(root), root / "run", [])
    assert_erased(root / "run")
    assert "XYZ" not in (root / "run/documents.jsonl").read_text()


def test_a_damaged_model_stops_the_removal_until_it_is_deleted(root):
    (root / "run/sft/model/model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"delete \S+sft.model, and give the same command again"):
        remove_documents(root / "run", "secret")
    shutil.rmtree(root / "run/sft/model")
    remove_documents(root / "run", "secret")
    assert_erased(root / "run")


@pytest.mark.parametrize("source_has_it", [True, False])
def test_a_document_that_left_only_the_files_is_erased_as_far_as_its_text_is_known(
    root, source_has_it, monkeypatch, caplog
):
    with monkeypatch.context() as patch:  # as version 0.2 removed it
        patch.setattr(stored, "_erase_weights", lambda *_: None)
        remove_documents(root / "run", "secret")
    if not source_has_it:
        write_documents(root, TEXTS | {"secret": "Another text."})
    remove_documents(root / "run", "secret")
    assert ("'secret'" in caplog.text) != source_has_it
    if source_has_it:
        assert_erased(root / "run")
    for path in weights_files(root / "run"):
        assert (nearness(path, "XYZ")[:, 7] < 0.25).all()  # the code that it had to itself


def add(root, texts, sids):
    write_json(root / "more.json", sids)
    settings = {"sids.file": str(root / "more.json"), "train.steps": [1, 1, 0]}
    add_documents(
        root / "run", write_documents(root, texts, "more"), root / "child", "sft", settings
    )
    return root / "child/sft/model/model.safetensors"


def test_a_replaced_documents_former_words_do_not_reach_the_new_run(root):
    model = add(root, {"secret": "pqr"}, {"secret": [3, 0]})
    assert_erased(root / "child")
    assert (nearness(model, "pqr")[:, 3] > 0.5).all()
    assert nearness(root / "run/sft/model/model.safetensors", "XYZ").max() > 0.5


def test_a_run_made_by_add_loses_the_words_of_old_and_new_documents(root):
    model = add(root, {"new": "PQR"}, {"new": [3, 0]})
    assert min(nearness(model, "XYZ").max(), nearness(model, "PQR").max()) > 0.5
    for id_ in ("secret", "new"):
        remove_documents(root / "child", id_)
    assert_erased(root / "child")
    assert nearness(model, "PQR").abs().max() < 0.25
