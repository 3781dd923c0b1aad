"""The stock way: the same losses and scores as ours, as one would write them with transformers."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from speakgr.config import SpeakSettings
from speakgr.model import Retriever, Rollout, SidModel

DictTrie = dict[int, Any]  # code -> the trie below it, or at the last level a list of documents


def padded(sequences: Sequence[Sequence[int]], side: str, model: SidModel) -> dict[str, Tensor]:
    rows = [torch.tensor(sequence, device=model.device) for sequence in sequences]
    columns = {"input_ids": rows, "attention_mask": list(map(torch.ones_like, rows))}
    return {name: pad_sequence(value, True, padding_side=side) for name, value in columns.items()}


def _autocast(model: SidModel) -> torch.autocast:
    return torch.autocast(model.device.type, torch.bfloat16, enabled=model.autocast)


def _logits(model: SidModel, prompts: Sequence[list[int]], targets: Sequence[list[int]]) -> Tensor:
    """Full logits for a padded batch, then those that predict a target: (targets, all rows)."""
    pairs = list(zip(prompts, targets, strict=True))
    inputs = padded([prompt + target for prompt, target in pairs], "right", model)
    with _autocast(model):
        logits = model.lm(**inputs, use_cache=False).logits
    predicts = torch.zeros_like(inputs["input_ids"], dtype=torch.bool)
    for row, (prompt, target) in enumerate(pairs):
        predicts[row, len(prompt) - 1 : len(prompt) + len(target) - 1] = True
    return logits[predicts].float()


def retrieval_loss(retriever: Retriever, queries: Sequence[str], sids: Tensor) -> Tensor:
    model = retriever.model
    vocabulary = retriever.model.vocabulary
    prompts = [retriever.template.encode(query) for query in queries]
    logits = _logits(model, prompts, [vocabulary.sid_ids(sid) for sid in sids.tolist()])
    own_level = logits.gather(1, vocabulary.level_rows.repeat(len(sids), 1).to(model.device))
    return F.cross_entropy(own_level, sids.flatten().to(model.device))


def dense_kl(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    student = student_logits.log_softmax(1)
    teacher = teacher_logits.log_softmax(1)
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)


def speak_loss(student: SidModel, teacher: SidModel, rollouts: Sequence[Rollout]) -> Tensor:
    texts = [rollout.prompt for rollout in rollouts], [rollout.sample for rollout in rollouts]
    text = teacher.vocabulary.text_rows
    with torch.no_grad():
        teacher_logits = _logits(teacher, *texts)
    return dense_kl(teacher_logits[:, text], _logits(student, *texts)[:, text])


def update(loss: Tensor, optimiser: torch.optim.Optimizer, max_norm: float) -> list[float]:
    """Returns the loss and the gradient's norm."""
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], max_norm)
    optimiser.step()
    optimiser.zero_grad()
    return [loss.item(), norm.item()]


def _generate(model: SidModel, prompts: Sequence[list[int]], **options: Any) -> Any:
    model.lm.generation_config = GenerationConfig(pad_token_id=0)  # the model's own may sample
    with _autocast(model):
        return model.lm.generate(**padded(prompts, "left", model), use_cache=True, **options)


def sample(
    model: SidModel, prompts: Sequence[list[int]], stop: set[int], settings: SpeakSettings
) -> Tensor:
    """The new tokens: (prompts, up to `max_tokens`)."""
    rows = model.lm.get_output_embeddings().out_features
    ids = _generate(
        model,
        prompts,
        do_sample=True,
        max_new_tokens=settings.max_tokens,
        temperature=settings.temperature,
        top_k=settings.top_k,
        top_p=settings.top_p,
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


class FollowTrie(LogitsProcessor):
    def __init__(self, trie: DictTrie, level_rows: Tensor, prompt_length: int) -> None:
        self.trie = trie
        self.level_rows = level_rows
        self.prompt_length = prompt_length

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        level = input_ids.shape[1] - self.prompt_length
        prefixes = input_ids[:, self.prompt_length :] - self.level_rows[:level, 0]
        allowed = torch.zeros(len(scores), self.level_rows.shape[1], dtype=torch.bool)
        for beam, prefix in enumerate(prefixes.tolist()):
            node = self.trie
            for code in prefix:
                node = node.get(code, {})
            allowed[beam, list(node)] = True
        rows = self.level_rows[level]
        own_level = scores[:, rows].log_softmax(1).where(allowed.to(scores.device), -torch.inf)
        return torch.full_like(scores, -torch.inf).index_copy_(1, rows, own_level)


def search(
    retriever: Retriever, queries: Sequence[str], trie: DictTrie, beams: int
) -> tuple[Tensor, Tensor]:
    """SIDs (queries, beams, levels) and their scores (queries, beams), best first."""
    model = retriever.model
    prompts = [retriever.template.encode(query) for query in queries]
    rows = model.vocabulary.level_rows.to(model.device)
    length = max(map(len, prompts))
    found = _generate(
        model,
        prompts,
        logits_processor=LogitsProcessorList([FollowTrie(trie, rows, length)]),
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=len(rows),
        length_penalty=0.0,
        output_scores=True,
        return_dict_in_generate=True,
    )
    sids = (found.sequences[:, length:] - rows[:, 0]).view(len(queries), beams, -1)
    return sids, found.sequences_scores.view(len(queries), beams)


def search_by_prefix(
    retriever: Retriever, queries: Sequence[str], trie: DictTrie, beams: int
) -> Tensor:
    """SIDs (queries, beams, levels), by `prefix_allowed_tokens_fn` as LC-Rec and MiniOneRec search.

    Its scores are normalised over the whole vocabulary, so its SIDs need not be ours.
    """
    model = retriever.model
    prompts = [retriever.template.encode(query) for query in queries]
    firsts = model.vocabulary.level_rows[:, 0].tolist()
    length = max(map(len, prompts))

    def allowed(_: int, ids: Tensor) -> list[int]:
        node = trie
        begun = ids[length:].tolist()
        for token, first in zip(begun, firsts, strict=False):
            node = node.get(token - first, {})
        return [firsts[len(begun)] + code for code in node] or [0]  # a beam that is already lost

    sizes = {"num_beams": beams, "num_return_sequences": beams, "max_new_tokens": len(firsts)}
    ids = _generate(model, prompts, prefix_allowed_tokens_fn=allowed, length_penalty=0.0, **sizes)
    return (ids[:, length:].cpu() - torch.tensor(firsts)).view(len(queries), beams, -1)


def sign_dissimilarity(weights: Iterable[Tensor], originals: Iterable[Tensor]) -> float:
    flipped = signed = 0
    for now, first in zip(weights, originals, strict=True):
        has_sign = first != 0
        flipped += int(((now.sign() != first.sign()) & has_sign).count_nonzero())
        signed += int(has_sign.count_nonzero())
    return flipped / signed
