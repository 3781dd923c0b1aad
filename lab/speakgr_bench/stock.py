"""Compute the same losses and scores as ours, as one would with stock transformers code."""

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
    """Pad sequences with -1 into one tensor on the model's device, (sequences, longest)."""
    tensors = [torch.tensor(sequence) for sequence in sequences]
    padded = pad_sequence(tensors, batch_first=True, padding_value=-1, padding_side=side)
    return padded.to(model.device)


def _autocast(model: SidModel) -> torch.autocast:
    """Return a context that computes in bfloat16 if our model does."""
    return torch.autocast(model.device.type, torch.bfloat16, enabled=model.autocast)


def _logits(model: SidModel, examples: Sequence[Rollout]) -> Tensor:
    """Return the logits that predict the examples' samples, (sample tokens, vocabulary).

    As stock code does, it first computes the logits at every position of the padded batch.
    """
    ids = _padded((one.prompt + one.sample for one in examples), model)
    labels = _padded(([-1] * len(one.prompt) + one.sample for one in examples), model)
    with _autocast(model):
        logits = model.lm(ids.clamp(min=0), attention_mask=ids >= 0, use_cache=False).logits
    return logits[labels.roll(-1, 1) >= 0].float()


def retrieval_examples(retriever: Retriever, queries: Sequence[str], sids: Tensor) -> list[Rollout]:
    """Return an example for each query, with its tokens as `prompt` and its SID's as `sample`."""
    vocabulary = retriever.model.vocabulary
    return [
        Rollout(retriever.template.encode(query), vocabulary.sid_ids(sid))
        for query, sid in zip(queries, sids.tolist(), strict=True)
    ]


def retrieval_loss(retriever: Retriever, queries: Sequence[str], sids: Tensor) -> Tensor:
    """Return the mean cross-entropy of the SID tokens, each over its own level's codes."""
    model = retriever.model
    logits = _logits(model, retrieval_examples(retriever, queries, sids))
    own_level = logits.gather(1, model.vocabulary.level_rows.repeat(len(sids), 1).to(model.device))
    return F.cross_entropy(own_level, sids.flatten().to(model.device))


def dense_kl(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """Return KL(teacher ‖ student), averaged over positions. Logits are (positions, tokens)."""
    student = student_logits.log_softmax(1)
    teacher = teacher_logits.log_softmax(1)
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)


def speak_loss(student: SidModel, teacher: SidModel, rollouts: Sequence[Rollout]) -> Tensor:
    """Return the forward KL over the text vocabulary, averaged over the sampled tokens."""
    text = teacher.vocabulary.text_rows
    teacher_logits = _logits(teacher, rollouts)  # frozen, so it builds no graph
    return dense_kl(teacher_logits[:, text], _logits(student, rollouts)[:, text])


def _generate(model: SidModel, prompts: Sequence[TokenIds], **options: Any) -> Any:
    """Call the model's `generate` on left-padded prompts."""
    model.lm.generation_config = GenerationConfig(pad_token_id=0)  # the model's own may sample
    ids = _padded(prompts, model, "left")
    with _autocast(model):
        return model.lm.generate(
            ids.clamp(min=0), attention_mask=(ids >= 0).long(), use_cache=True, **options
        )


def sample(
    model: SidModel, prompts: Sequence[TokenIds], stop: set[int], settings: SpeakSettings
) -> Tensor:
    """Sample text after each prompt, and return the new tokens, (prompts, up to `max_tokens`)."""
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
    """Build a trie of nested dicts, whose leaves list the documents that have each SID."""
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
    """Return SIDs (queries, beams, levels) and their scores (queries, beams), best first.

    `by_prefix` searches as LC-Rec and MiniOneRec do, by `prefix_allowed_tokens_fn`. Its scores are
    normalised over the whole vocabulary, so its SIDs need not be ours.
    """
    model = retriever.model
    prompts = [retriever.template.encode(query) for query in queries]
    rows = model.vocabulary.level_rows.to(model.device)
    firsts = rows[:, 0].tolist()  # the token id of each level's code 0
    length = max(map(len, prompts))

    def allowed(_: int, ids: Tensor) -> TokenIds:
        """Return the tokens that can follow a beam's SID prefix in the trie."""
        node = trie
        begun = ids[length:].tolist()
        for token, first in zip(begun, firsts, strict=False):
            node = node.get(token - first, {})
        if not node:  # the beam has left the trie, but `generate` still needs a token for it
            return [0]
        return [firsts[len(begun)] + code for code in node]

    def within_level(ids: Tensor, scores: Tensor) -> Tensor:
        """Normalise the scores over the current level's codes, and mask every other token."""
        own = rows[ids.shape[1] - length]
        masked = torch.full_like(scores, -torch.inf)
        return masked.index_copy_(1, own, scores[:, own].log_softmax(1))

    constraint: dict[str, Any]
    if by_prefix:
        constraint = {"prefix_allowed_tokens_fn": allowed}
    else:
        # `generate` would apply its own constraint first, and the softmax must come before it.
        processors = [within_level, PrefixConstrainedLogitsProcessor(allowed, beams)]
        constraint = {"logits_processor": processors}
    found = _generate(
        model,
        prompts,
        **constraint,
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
    """Return the fraction of the initially nonzero weights whose sign has changed."""
    flipped = 0
    signed = 0
    for now, first in zip(weights, originals, strict=True):
        has_sign = first != 0
        flipped += int(((now.sign() != first.sign()) & has_sign).count_nonzero())
        signed += int(has_sign.count_nonzero())
    return flipped / signed
