"""A run keeps the embedder's prompt that it was made with."""

import shutil

import pytest
import torch

from embedders import save_embedder
from speakgr.adding import add_documents
from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.utils.files import read_json, read_tensors, write_json
from support import write_records


@pytest.mark.parametrize("prefix", ["p: ", ""])
def test_a_run_resumes_and_adds_with_the_prompt_that_it_was_made_with(tmp_path, prefix):
    bare = save_embedder(tmp_path / "embedder", {"query": "q: ", "passage": "p: "})
    texts = [f"Moth {number} flies at dusk. It rests on wall {number}." for number in range(8)]
    records = [{"id": f"d{number}", "text": text} for number, text in enumerate(texts)]
    queries = [
        {"id": f"q{number}", "query": f"moth {number}", "document": f"d{number}"}
        for number in range(8)
    ]
    settings = {
        "device": "cpu",
        "data.source": str(write_records(tmp_path / "old.jsonl", records[:6])),
        "data.queries": str(write_records(tmp_path / "old-queries.jsonl", queries[:6])),
        "sids.embedder": str(tmp_path / "embedder"),
        "train.steps": [1, 1, 0],
    }
    folder = tmp_path / "run"
    if prefix:
        run(load_config("smoke", settings), folder, ["sft"])
    else:  # as a release that had no such setting left it
        run(load_config("smoke", settings | {"sids.document_prompt": "document"}), folder, ["sft"])
        manifest = read_json(folder / "manifest.json")
        del manifest["config"]["sids"]["document_prompt"]
        manifest["asked"].remove("sids.document_prompt")
        write_json(folder / "manifest.json", manifest)
    shutil.rmtree(folder / "sft")
    run(load_config("smoke", settings), folder, ["sft"])
    more = write_records(tmp_path / "new.jsonl", records[6:])
    asked = {"data.queries": str(write_records(tmp_path / "new-queries.jsonl", queries[6:]))}
    add_documents(folder, more, tmp_path / "more", overrides=asked)

    vectors, _ = read_tensors(tmp_path / "more/embeddings.safetensors")
    torch.testing.assert_close(vectors["documents"], bare([prefix + text for text in texts]))
