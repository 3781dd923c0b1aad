"""Score a model on benchmark items, zero-shot and over V_text, as lm-evaluation-harness does."""

from collections.abc import Sequence

import torch

from speakgr.data.readers.benchmarks import Item
from speakgr.data.tokens import line_end
from speakgr.errors import UserError
from speakgr.measure.answers import SCORER_VERSION, opens_with
from speakgr.measure.generation import ANSWER_TOKENS, continuations
from speakgr.model import SidModel
from speakgr.model.drift import CHUNK
from speakgr.model.rollouts import Rollout, sampled_positions, sampled_tokens
from speakgr.utils.sequences import batched
from speakgr.utils.templates import Template, TokenIds, Tokenizer, make_template

BATCH_SIZE = 8  # items


def fingerprint(items: Sequence[Item]) -> list[object]:
    """Return the items and the rule that scores them, to store their scores under."""
    described = [[item.kind, item.prompt, item.answers, item.gold] for item in items]
    return [*described, SCORER_VERSION] if items[0].kind == "answer" else [*described]


def score_items(model: SidModel, tokenizer: Tokenizer, items: Sequence[Item]) -> list[int]:
    """1 for each item that the model gets right, and 0 for the others. All are of one kind."""
    template = make_template(tokenizer)
    endings = [_endings(template, item, model.context_tokens) for item in items]
    if items[0].kind == "answer":
        return _score_answers(model, tokenizer, items, [own[0] for own in endings])
    order = sorted(range(len(items)), key=lambda at: _tokens(endings[at]))
    scores = [0] * len(items)
    for batch in batched(order, BATCH_SIZE):
        for at, found in zip(batch, likelihoods(model, [endings[at] for at in batch]), strict=True):
            scores[at] = int(_is_right(items[at], found))
    return scores


def check_lengths(model: SidModel, tokenizer: Tokenizer, items: Sequence[Item]) -> None:
    """Refuse an item whose answer alone is too long for the model."""
    template = make_template(tokenizer)
    for item in items:
        _endings(template, item, model.context_tokens)


def _endings(template: Template, item: Item, limit: int) -> list[Rollout]:
    """The prompt with each answer, within `limit` tokens: a long prompt loses its beginning.

    An answer is encoded together with its prompt, as it would stand in running text.
    """
    prompt = template.encode(item.prompt)
    answers = [template.encode(f"{item.prompt} {answer}")[len(prompt) :] for answer in item.answers]
    length = max(map(len, answers)) + (ANSWER_TOKENS if item.kind == "answer" else 0)
    if length >= limit:
        raise UserError(
            f"{item.place}: an answer takes {length} tokens, and the model reads {limit}. Choose "
            "other benchmarks."
        )
    kept = min(len(prompt), limit - length)
    return [Rollout(prompt[-kept:], answer) for answer in answers]


def _score_answers(
    model: SidModel, tokenizer: Tokenizer, items: Sequence[Item], usual: list[Rollout]
) -> list[int]:
    """The model writes one line, with room for the item's usual answer."""
    prompts = [ending.prompt for ending in usual]
    rooms = [max(ANSWER_TOKENS, len(ending.sample) + 1) for ending in usual]
    texts = replies(model, tokenizer, prompts, rooms, line_end(tokenizer))
    lines = (text.strip().partition("\n")[0] for text in texts)
    return [int(opens_with(line, item.answers)) for line, item in zip(lines, items, strict=True)]


def replies(
    model: SidModel,
    tokenizer: Tokenizer,
    prompts: Sequence[TokenIds],
    rooms: Sequence[int],
    stop: Sequence[int],
) -> list[str]:
    """What the model writes after each prompt, in at most that prompt's own number of tokens."""
    texts: dict[int, str] = {}
    for room in set(rooms):
        rows = [row for row, own in enumerate(rooms) if own == room]
        written = continuations(model, tokenizer, [prompts[row] for row in rows], room, stop)
        texts.update(zip(rows, written, strict=True))
    return [texts[row] for row in range(len(prompts))]


def _tokens(endings: list[Rollout]) -> int:
    return len(endings[0].prompt) + sum(len(ending.sample) for ending in endings)


def _is_right(item: Item, found: list[tuple[float, bool]]) -> bool:
    if item.kind == "completion":
        return found[0][1]
    per_character = [
        total / len(text) for (total, _), text in zip(found, item.answers, strict=True)
    ]
    return per_character.index(max(per_character)) == item.gold


@torch.no_grad()
def likelihoods(model: SidModel, groups: list[list[Rollout]]) -> list[list[tuple[float, bool]]]:
    """Each ending's log-probability, and whether greedy decoding would write it.

    The endings of a group share their prompt, which is read once.
    """
    endings = [ending for group in groups for ending in group]
    rows = [row for row, group in enumerate(groups) for _ in group]
    states = model.states(sampled_positions(model, endings, rows))
    targets = sampled_tokens(endings).to(model.device)
    chunks = []
    for some, wanted in zip(states.split(CHUNK), targets.split(CHUNK), strict=True):
        logits = model.head(some, model.vocabulary.text_rows)
        chosen = logits.log_softmax(1).gather(1, wanted[:, None])[:, 0]
        chunks.append(torch.stack([chosen, logits.argmax(1) == wanted], dim=1))
    parts = torch.cat(chunks).split([len(ending.sample) for ending in endings])
    found = ((float(part[:, 0].sum()), bool(part[:, 1].all())) for part in parts)
    return [[next(found) for _ in group] for group in groups]
