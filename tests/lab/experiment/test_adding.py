import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from speakgr.adding import add_documents
from speakgr.cli import main
from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import fitting, run
from speakgr.runs.folder import RunFolder
from speakgr.serving import load_run
from speakgr.stored import remove_documents
from speakgr.utils.files import bundled, read_json, write_text
from support import read_records, write_records


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_frozen_backbone_takes_more_documents_and_still_speaks_as_it_did(tmp_path):
    notes, parent = bundled("sample") / "notes", tmp_path / "run"
    settings = {"device": "cpu", "train.steps": [1, 1, 1], "data.max_documents": 8}
    run(load_config("smoke", settings), parent, ["soup", "crn", "gated_lora", "interpolate"])
    assert (
        RunFolder(parent).choose_method() == "gated_lora"
    )  # of these, it speaks and retrieves best
    for method in ("gated_lora", "crn"):
        added = add_documents(parent, notes, tmp_path / method, method, {"train.steps": [2, 20, 0]})
        assert added["fkl"] == {"before": 0, "after": 0}
        # A random model's rank for an unseen sentence is chance, so the loss shows what it learns.
        losses = [line["retrieval_loss"] for line in RunFolder(tmp_path / method).history(method)]
        assert sum(losses[-5:]) < 0.9 * sum(losses[:5])
    for method in ("interpolate", "soup"):
        with pytest.raises(UserError, match=f"{method} cannot train on"):
            add_documents(parent, notes, tmp_path / "more", method)


def test_a_folder_is_added_again_after_its_files_have_changed(notes_run, tmp_path, capsys):
    parent = shutil.copytree(notes_run, tmp_path / "run")
    notes = shutil.copytree(bundled("sample") / "notes", tmp_path / "notes")
    (notes / "owls.txt").write_text("An owl nests in the barn, and hunts voles after dark. " * 5)
    (notes / "boiler.md").write_text("It is gone. A heat pump warms the house. Ann set it up.")
    remove_documents(parent, ["bins.txt"])
    before = contents(parent)
    assert main(["add", str(parent), str(notes), "--device", "cpu"]) == 0
    assert contents(parent) == before
    assert "For the new documents: Recall is measured on held-out" in capsys.readouterr().out

    child = tmp_path / "run-added"
    old, new = (read_json(folder / "sids.json") for folder in (parent, child))
    kept = [id_ for id_ in old if not id_.startswith(("bins", "boiler"))]
    assert list(new) == [*kept, "boiler.md", "owls.txt", "owls.txt#p2", "owls.txt#p3"]
    assert all(new[id_] == old[id_] for id_ in kept)
    assert len(set(map(tuple, new.values()))) == len(new)
    assert len({(folder / "quantiser.safetensors").read_bytes() for folder in (parent, child)}) == 1
    found = {hit.id: hit.passage for hit in load_run(child, device="cpu").search("owl")}
    assert "heat pump" in found["boiler.md"] and "owls.txt" in found and "bins.txt" not in found
    added = read_json(child / "added.json")
    assert [added[part]["documents"] for part in ("old", "new")] == [4, 2]

    with pytest.raises(UserError, match="no new or changed document"):
        add_documents(
            child, notes, tmp_path / "again"
        )  # bins.txt is still there, and still removed


def test_a_file_keeps_the_id_that_it_has_in_the_runs_folder(tmp_path):
    kb = tmp_path / "kb"
    for name in ("README.md", "gone.txt", "garden/hens.txt", "garden/secret.txt"):
        write_text(kb / name, f"All about {name}.")
    write_text(tmp_path / "inbox/owls.txt", "Owls hoot.")
    brief = {"train.steps": [1, 0, 0], "language.text": "sample"}
    folders = [tmp_path / "0"]
    run(load_config("smoke", brief | {"data.source": str(kb)}), folders[0], ["sft"])
    remove_documents(folders[0], ["garden/secret.txt"])

    def add(path):
        folders.append(tmp_path / str(len(folders)))
        add_documents(folders[-2], path, folders[-1], overrides=brief)
        return {one["id"]: one["text"] for one in read_records(folders[-1] / "documents.jsonl")}

    write_text(kb / "garden/README.md", "The garden.")
    write_text(kb / "garden/hens.txt", "Hens lay.")
    expected = {
        "README.md": "All about README.md.",
        "gone.txt": "All about gone.txt.",
        "garden/README.md": "The garden.",
        "garden/hens.txt": "Hens lay.",
    }
    assert add(kb / "garden") == expected
    expected["owls.txt"] = "Owls hoot."
    assert add(tmp_path / "inbox") == expected
    (tmp_path / "inbox/owls.txt").rename(tmp_path / "inbox/more owls.txt")
    expected["more owls.txt"] = "Owls hoot."
    assert add(tmp_path / "inbox") == expected
    expected["garden/secret.txt"] = "All about garden/secret.txt."
    assert add(kb / "garden/secret.txt") == expected

    for name in ("gone.txt", "garden/README.md"):
        (kb / name).unlink()
        del expected[name]
    with pytest.raises(UserError, match=r"no longer has 'garden/README\.md', 'gone\.txt'"):
        add_documents(folders[-1], kb, tmp_path / "refused")
    write_text(kb / "new.txt", "News.")
    assert add(kb) == expected | {"new.txt": "News."}


def test_training_goes_on_from_the_parent_on_new_and_old_examples_alike(tmp_path, monkeypatch):
    parent, child, seen, train = tmp_path / "parent", tmp_path / "child", {}, fitting.train
    [*_, row] = run(
        load_config("smoke", {"device": "cpu", "data.max_documents": 24}), parent, ["sft"]
    )

    def spy(state, retriever, sids, batches, *rest):
        seen["weights"] = state.model.lm.model.norm.weight.detach().clone()
        seen["rows"] = [row for batch in batches for row in batch.documents]
        seen["texts"] = {text for batch in batches for text in batch.queries}
        train(state, retriever, sids, batches, *rest)

    monkeypatch.setattr(fitting, "train", spy)
    added = add_documents(parent, "sample", child, overrides={"device": "cpu"})
    assert torch.equal(
        seen["weights"], load_file(parent / "sft/model/model.safetensors")["model.norm.weight"]
    )
    assert np.mean(np.array(seen["rows"]) >= 24) == pytest.approx(0.5, abs=0.05)
    assert not seen["texts"] & {
        query["text"] for query in read_records(child / "test_queries.jsonl")
    }

    after = read_json(child / "results.json")["rows"][-1]
    parts = [(added[part]["queries"], added[part]["after"]["mrr@10"]) for part in ("old", "new")]
    assert [count for count, _ in parts] == [24, 8]
    assert sum(count * mrr for count, mrr in parts) / 32 == pytest.approx(after["mrr@10"])
    assert added["fkl"] == {"before": row["fkl"], "after": after["fkl"]}
    monkeypatch.setattr(fitting, "train", None)
    assert add_documents(parent, "sample", child, overrides={"device": "cpu"}) == added


def test_what_cannot_be_added_is_refused_before_anything_is_written(notes_run, tmp_path):
    many = write_records(
        tmp_path / "many.jsonl", [{"id": n, "text": f"Note {n}."} for n in range(216)]
    )
    with pytest.raises(UserError, match="its model has 216 SIDs"):
        add_documents(notes_run, many, tmp_path / "out")
    with pytest.raises(UserError, match=r"sids\.codes is part of the trained model"):
        add_documents(notes_run, many, tmp_path / "out", overrides={"sids.codes": 9})
    with pytest.raises(UserError, match="stays as it is"):
        add_documents(notes_run, many, notes_run)
    assert not (tmp_path / "out").exists()


def test_rows_without_ids_replace_nothing(tmp_path):
    for name, text in [("old", "Bees hum."), ("new", "Tides turn.")]:
        (tmp_path / f"{name}.csv").write_text(f"text\n{text}\n")
    run(load_config("smoke", {"data.source": str(tmp_path / "old.csv")}), tmp_path / "run", ["sft"])
    with pytest.raises(UserError, match=r"new\.csv, line 2: this row has no id"):
        add_documents(tmp_path / "run", tmp_path / "new.csv", tmp_path / "more")


def test_a_run_with_its_own_sids_takes_the_new_documents_sids(tmp_path):
    def files(name, sids):
        records = [{"id": id_, "text": f"A note on {id_}, and more."} for id_ in sids]
        (tmp_path / f"{name}.json").write_text(json.dumps(sids))
        return str(write_records(tmp_path / f"{name}.jsonl", records)), str(
            tmp_path / f"{name}.json"
        )

    data, sids = files("old", {"a": [0, 1], "b": ["<a_2>", "<b_0>"]})
    run(load_config("smoke", {"data.source": data, "sids.file": sids}), tmp_path / "run", ["sft"])
    data, sids = files("new", {"c": [1, 1]})
    with pytest.raises(UserError, match=r"Give the new documents' as sids\.file"):
        add_documents(tmp_path / "run", data, tmp_path / "more")
    add_documents(tmp_path / "run", data, tmp_path / "more", overrides={"sids.file": sids})
    expected = {"a": ["<a_0>", "<b_1>"], "b": ["<a_2>", "<b_0>"], "c": ["<a_1>", "<b_1>"]}
    assert read_json(tmp_path / "more/sids.json") == expected
