import pytest
import torch

from embedders import save_embedder
from speakgr.errors import UserError
from speakgr.model.embedding import load_embedder
from speakgr.model.pretrained import tiny_model, tiny_tokenizer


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
