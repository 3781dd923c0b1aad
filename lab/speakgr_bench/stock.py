"""The stock way: the same losses and scores as ours, as one would write them with transformers."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, PrefixConstrainedLogitsProcessor

from speakgr.model import Retriever, Rollout, SidModel
from speakgr.settings import SpeakSettings
from speakgr.utils.templates import TokenIds

SAMPLING = {"temperature", "top_k", "top_p"}
DictTrie = dict[int, Any]  # code -> the trie below it, or at the last level a list of documents


def _padded(sequences: Iterable[TokenIds], model: SidModel, side: str = "right") -> Tensor:
    """With -1 as the padding."""
    return pad_sequence(list(map(torch.tensor, sequences)), True, -1, side).to(model.device)


def _autocast(model: SidModel) -> torch.autocast:
    return torch.autocast(model.device.type, torch.bfloat16, enabled=model.autocast)


def _logits(model: SidModel, examples: Sequence[Rollout]) -> Tensor:
    """Full logits for a padded batch, then those that predict a `sample`: (tokens, all rows)."""
    ids = _padded((one.prompt + one.sample for one in examples), model)
    labels = _padded(([-1] * len(one.prompt) + one.sample for one in examples), model)
    with _autocast(model):
        logits = model.lm(ids.clamp(min=0), attention_mask=ids >= 0, use_cache=False).logits
    return logits[labels.roll(-1, 1) >= 0].float()


def retrieval_examples(retriever: Retriever, queries: Sequence[str], sids: Tensor) -> list[Rollout]:
    """Each query's tokens as a `prompt`, and its SID's as a `sample`."""
    targets = map(retriever.model.vocabulary.sid_ids, sids.tolist())
    return list(map(Rollout, map(retriever.template.encode, queries), targets))


def retrieval_loss(retriever: Retriever, queries: Sequence[str], sids: Tensor) -> Tensor:
    model = retriever.model
    logits = _logits(model, retrieval_examples(retriever, queries, sids))
    own_level = logits.gather(1, model.vocabulary.level_rows.repeat(len(sids), 1).to(model.device))
    return F.cross_entropy(own_level, sids.flatten().to(model.device))


def dense_kl(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    student = student_logits.log_softmax(1)
    teacher = teacher_logits.log_softmax(1)
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)


def speak_loss(student: SidModel, teacher: SidModel, rollouts: Sequence[Rollout]) -> Tensor:
    text = teacher.vocabulary.text_rows
    original = _logits(teacher, rollouts)  # frozen, so it builds no graph
    return dense_kl(original[:, text], _logits(student, rollouts)[:, text])


def _generate(model: SidModel, prompts: Sequence[TokenIds], **options: Any) -> Any:
    model.lm.generation_config = GenerationConfig(pad_token_id=0)  # the model's own may sample
    ids = _padded(prompts, model, "left")
    with _autocast(model):
        return model.lm.generate(
            ids.clamp(min=0), attention_mask=(ids >= 0).long(), use_cache=True, **options
        )


def sample(
    model: SidModel, prompts: Sequence[TokenIds], stop: set[int], settings: SpeakSettings
) -> Tensor:
    """The new tokens: (prompts, up to `max_tokens`)."""
    rows = model.lm.get_output_embeddings().out_features
    ids = _generate(
        model,
        prompts,
        do_sample=True,
        max_new_tokens=settings.max_tokens,
        **settings.model_dump(include=SAMPLING),
        suppress_tokens=list(range(model.vocabulary.text_size, rows)),
        eos_token_id=sorted(stop),
    )
    return ids[:, max(map(len, prompts)) :]


def dict_trie(sids: Sequence[Sequence[int]]) -> DictTrie:
    root: DictTrie = {}
    for document, (*prefix, last) in enumerate(sids):
        node = root
        for code in prefix:
            node = node.setdefault(code, {})
        node.setdefault(last, []).append(document)
    return root


def search(
    retriever: Retriever,
    queries: Sequence[str],
    trie: DictTrie,
    beams: int,
    by_prefix: bool = False,
) -> tuple[Tensor, Tensor]:
    """SIDs (queries, beams, levels) and their scores (queries, beams), best first.

    `by_prefix` searches as LC-Rec and MiniOneRec do, by `prefix_allowed_tokens_fn`. Its scores are
    normalised over the whole vocabulary, so its SIDs need not be ours.
    """
    model = retriever.model
    prompts = list(map(retriever.template.encode, queries))
    rows = model.vocabulary.level_rows.to(model.device)
    firsts = rows[:, 0].tolist()
    length = max(map(len, prompts))

    def allowed(_: int, ids: Tensor) -> TokenIds:
        node = trie
        begun = ids[length:].tolist()
        for token, first in zip(begun, firsts, strict=False):
            node = node.get(token - first, {})
        return [firsts[len(begun)] + code for code in node] or [0]  # a beam that is already lost

    def within_level(ids: Tensor, scores: Tensor) -> Tensor:
        own = rows[ids.shape[1] - length]
        return torch.full_like(scores, -torch.inf).index_copy_(
            1, own, scores[:, own].log_softmax(1)
        )

    # `generate` would apply its own constraint first, and the softmax must come before it.
    exact = [within_level, PrefixConstrainedLogitsProcessor(allowed, beams)]
    found = _generate(
        model,
        prompts,
        **{"prefix_allowed_tokens_fn": allowed} if by_prefix else {"logits_processor": exact},
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=len(rows),
        length_penalty=0.0,
        output_scores=True,
        return_dict_in_generate=True,
    )
    sids = (found.sequences[:, length:] - rows[:, 0]).view(len(queries), beams, -1)
    return sids, found.sequences_scores.view(-1, beams)


def sign_dissimilarity(weights: Iterable[Tensor], originals: Iterable[Tensor]) -> float:
    flipped = signed = 0
    for now, first in zip(weights, originals, strict=True):
        has_sign = first != 0
        flipped += int(((now.sign() != first.sign()) & has_sign).count_nonzero())
        signed += int(has_sign.count_nonzero())
    return flipped / signed
