import itertools

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.model.network import SidModel
from speakgr.model.pretrained import load_pretrained
from speakgr.model.retriever import Retriever
from support import ARCHITECTURES, make_pair, plain_sid_score

SIDS = list(itertools.product([0, 3], [1, 2], [0, 2]))
TRIE = build_trie(torch.tensor(SIDS))
QUERIES = ["A much longer query about the tides, the moon and the sun", "Bees?"]


def assert_same_hits(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert [bucket for bucket, _ in ours] == [bucket for bucket, _ in theirs]
        assert [s for _, s in ours] == pytest.approx([s for _, s in theirs], abs=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("chat", [True, False])
@torch.no_grad()
def test_eight_beams_rank_eight_sids_as_scoring_each_does(architecture, chat):
    _, retriever = make_pair(architecture, chat=chat, spare=3)
    retriever.model.lm.generation_config.update(do_sample=True, top_k=2)
    expected = []
    for query in QUERIES:
        scores = [
            ([row], plain_sid_score(retriever, query, sid).item()) for row, sid in enumerate(SIDS)
        ]
        expected.append(sorted(scores, key=lambda hit: -hit[1]))
    assert_same_hits(retriever.search(QUERIES, TRIE, beams=8), expected)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_short_query_scores_the_same_beside_a_long_one(architecture):
    _, retriever = make_pair(architecture)
    alone = retriever.search(QUERIES, TRIE, beams=3, batch_size=1)
    assert_same_hits(retriever.search(QUERIES, TRIE, beams=3), alone)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_given_sids_are_scored_exactly_and_leave_the_beams_as_they_are(architecture):
    _, retriever = make_pair(architecture)
    given = [SIDS[::2], [SIDS[7], SIDS[7], SIDS[6], (1, 0, 3)]]  # the last is not in the trie
    results = retriever.search_and_score(QUERIES, TRIE, 2, torch.tensor(given))
    hits, scores = zip(*results, strict=True)
    assert_same_hits(hits, retriever.search(QUERIES, TRIE, 2))
    for query, sids, found in zip(QUERIES, given, scores, strict=True):
        expected = [plain_sid_score(retriever, query, sid).item() for sid in sids]
        assert found == pytest.approx(expected, abs=1e-4)


def test_a_lora_model_ranks_alike_when_saved_and_when_merged(tmp_path):
    _, retriever = make_pair()
    vocabulary, template = retriever.model.vocabulary, retriever.template
    before = retriever.search(QUERIES, TRIE, 8)
    lora = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = get_peft_model(retriever.model.lm, lora)

    def wrap(lm):
        return Retriever(SidModel(lm, vocabulary), template)

    expected = wrap(adapted.get_base_model()).search(QUERIES, TRIE, 8)
    assert expected != before
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    reloaded = PeftModel.from_pretrained(make_pair()[1].model.lm, tmp_path / "adapter")
    assert_same_hits(wrap(reloaded.get_base_model()).search(QUERIES, TRIE, 8), expected)
    assert_same_hits(wrap(adapted.merge_and_unload()).search(QUERIES, TRIE, 8), expected)


def test_weights_stored_in_bfloat16_load_in_float32(tmp_path):
    _, retriever = make_pair()
    retriever.model.lm.to(torch.bfloat16).save_pretrained(tmp_path / "model")
    retriever.template.tokenizer.save_pretrained(tmp_path / "model")
    assert load_pretrained(str(tmp_path / "model"))[0].dtype == torch.float32


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(UserError, match=f"Cannot load the model .*{tmp_path.name}"):
        load_pretrained(str(tmp_path))
