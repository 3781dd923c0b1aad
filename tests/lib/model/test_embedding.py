import shutil

import pytest
import torch
from sentence_transformers import SentenceTransformer

from speakgr.adding import add_documents
from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.model.embedding import load_embedder
from speakgr.model.pretrained import tiny_model, tiny_tokenizer
from speakgr.utils.files import read_json, read_tensors, write_json
from support import write_records


def test_an_embedder_saved_in_bfloat16_runs_in_it_only_when_that_is_allowed(tmp_path):
    tokenizer, backbone = tiny_tokenizer(), tiny_model(259).model
    tokenizer.pad_token = tokenizer.eos_token
    for name, dtype in [("half", torch.bfloat16), ("whole", torch.float32)]:  # of equal weights
        for part in (backbone.to(dtype), tokenizer):
            part.save_pretrained(tmp_path / name)

    def vectors(name, **options):
        return load_embedder(str(tmp_path / name), "cpu", **options)(["moths at dusk"], [])[0]

    assert torch.equal(vectors("half"), vectors("whole"))
    assert not torch.equal(vectors("half", bfloat16=True), vectors("whole"))


def save_embedder(folder, prompts):
    """Save an embedder that declares `prompts`, and return a function that embeds with none."""
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = None  # or a prompt would become a system message
    tokenizer.pad_token = tokenizer.eos_token
    for part in (tiny_model(259).model, tokenizer):
        part.save_pretrained(folder)
    bare = SentenceTransformer(str(folder), device="cpu")
    bare.save(str(folder), create_model_card=False)
    write_json(folder / "config_sentence_transformers.json", {"prompts": prompts})
    return lambda texts: bare.encode(texts, convert_to_tensor=True, normalize_embeddings=True)


@pytest.mark.parametrize(
    ("prompts", "prefix"),
    [
        ({"passage": "p: "}, "p: "),
        ({"corpus": "c: "}, "c: "),
        ({"document": "d: ", "passage": "p: "}, "d: "),
        ({"document": "", "passage": "p: "}, "p: "),  # as sentence-transformers saves it again
        ({"clustering": "k: "}, ""),
    ],
)
def test_documents_get_the_prompt_that_the_embedder_declares(tmp_path, prompts, prefix):
    bare = save_embedder(tmp_path, {"query": "q: "} | prompts)
    found = load_embedder(str(tmp_path), "cpu")(["moths"], ["dusk"])
    torch.testing.assert_close(torch.cat(found), bare([prefix + "moths", "q: dusk"]))


def test_a_prompt_that_the_embedder_lacks_is_refused(tmp_path):
    save_embedder(tmp_path, {"passage": "p: "})
    with pytest.raises(UserError, match=r"no prompt named 'corpus'.* passage"):
        load_embedder(str(tmp_path), "cpu", document_prompt="corpus")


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
