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
    if items[0].kind == "answer":
        return [*described, SCORER_VERSION]
    return list(described)


def score_items(model: SidModel, tokenizer: Tokenizer, items: Sequence[Item]) -> list[int]:
    """Return 1 for each item that the model gets right, and 0 for the others.

    The items must all be of one kind.
    """
    template = make_template(tokenizer)
    endings = [_endings(template, item, model.context_tokens) for item in items]
    if items[0].kind == "answer":
        return _score_answers(model, tokenizer, items, [own[0] for own in endings])
    order = sorted(range(len(items)), key=lambda at: _token_count(endings[at]))
    scores = [0] * len(items)
    for batch in batched(order, BATCH_SIZE):
        results = likelihoods(model, [endings[at] for at in batch])
        for at, found in zip(batch, results, strict=True):
            scores[at] = int(_is_right(items[at], found))
    return scores


def check_lengths(model: SidModel, tokenizer: Tokenizer, items: Sequence[Item]) -> None:
    """Refuse an item whose answer alone is too long for the model."""
    template = make_template(tokenizer)
    for item in items:
        _endings(template, item, model.context_tokens)


def _endings(template: Template, item: Item, limit: int) -> list[Rollout]:
    """Return the prompt with each answer, cutting the prompt's start to fit `limit` tokens.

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
    """Let the model write one line for each item, and score whether it opens with an answer.

    `usual` holds each item's prompt with its first answer, which the line is given room for.
    """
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
    """Return what the model writes after each prompt, in at most `rooms[i]` tokens for prompt i."""
    texts: dict[int, str] = {}
    for room in set(rooms):
        rows = [row for row, own in enumerate(rooms) if own == room]
        written = continuations(model, tokenizer, [prompts[row] for row in rows], room, stop)
        texts.update(zip(rows, written, strict=True))
    return [texts[row] for row in range(len(prompts))]


def _token_count(endings: list[Rollout]) -> int:
    """Return the number of tokens in an item's prompt and all its answers."""
    return len(endings[0].prompt) + sum(len(ending.sample) for ending in endings)


def _is_right(item: Item, found: list[tuple[float, bool]]) -> bool:
    """Return whether the model gets an item right, given the `likelihoods` of its answers.

    A completion must be what greedy decoding would write. Among choices, the right one must have
    the highest log-probability per character.
    """
    if item.kind == "completion":
        _, is_greedy = found[0]
        return is_greedy
    per_character = [
        total / len(text) for (total, _), text in zip(found, item.answers, strict=True)
    ]
    return per_character.index(max(per_character)) == item.gold


@torch.no_grad()
def likelihoods(model: SidModel, groups: list[list[Rollout]]) -> list[list[tuple[float, bool]]]:
    """Return each ending's log-probability, and whether greedy decoding would write it.

    The endings of a group share their prompt, which is read once.
    """
    endings = [ending for group in groups for ending in group]
    rows = [row for row, group in enumerate(groups) for _ in group]
    states = model.states(sampled_positions(model, endings, rows))
    targets = sampled_tokens(endings).to(model.device)
    chunks = []
    for chunk_states, chunk_targets in zip(states.split(CHUNK), targets.split(CHUNK), strict=True):
        logits = model.head(chunk_states, model.vocabulary.text_rows)
        log_probabilities = logits.log_softmax(1).gather(1, chunk_targets[:, None])[:, 0]
        is_greedy = logits.argmax(1) == chunk_targets
        chunks.append(torch.stack([log_probabilities, is_greedy], dim=1))
    parts = torch.cat(chunks).split([len(ending.sample) for ending in endings])
    found = ((float(part[:, 0].sum()), bool(part[:, 1].all())) for part in parts)
    return [[next(found) for _ in group] for group in groups]
