"""Answer a question from a passage, greedily and with SID tokens masked."""

from collections.abc import Iterable, Sequence

from speakgr.model.network import SidModel
from speakgr.model.rollouts import roll_out, stop_ids
from speakgr.utils.prompts import answer_prompt
from speakgr.utils.sequences import batched
from speakgr.utils.templates import TokenIds, Tokenizer, encode_within, line_end, make_template

ANSWER_TOKENS = 16  # of an answer that is marked
BATCH_SIZE = 16
Question = tuple[str, str | None]  # its text, and the passage to answer it from


def answer(model: SidModel, tokenizer: Tokenizer, questions: Sequence[Question]) -> list[str]:
    """A short answer to each, for marking."""
    prompts = [_prompt(model, tokenizer, *asked) for asked in questions]
    texts = continuations(model, tokenizer, prompts, ANSWER_TOKENS, line_end(tokenizer))
    return [text.strip().partition("\n")[0] for text in texts]


def whole_answer(
    model: SidModel, tokenizer: Tokenizer, question: str, passage: str, max_tokens: int
) -> str:
    """An answer to the end of its line. One that outruns `max_tokens` or the context ends in …"""
    prompt = _prompt(model, tokenizer, question, passage)
    stop = stop_ids(model, tokenizer) | set(line_end(tokenizer))
    room = min(max_tokens, model.context_tokens - len(prompt))
    [said] = roll_out(model, [prompt], seed=0, stop=stop, max_tokens=room, top_k=1)
    text = tokenizer.decode(said.sample, skip_special_tokens=True).lstrip()
    line, has_ended, _ = text.partition("\n")
    return line.rstrip() + ("" if has_ended or said.sample[-1] in stop else " …")


def _prompt(model: SidModel, tokenizer: Tokenizer, question: str, passage: str | None) -> TokenIds:
    return encode_within(
        model.context_tokens - ANSWER_TOKENS,
        make_template(tokenizer).encode,
        answer_prompt(question, passage),
        f"The question {question!r:.60} with its passage",
        "Shorten it, or train with a lower data.passage_words.",
    )


def continuations(
    model: SidModel,
    tokenizer: Tokenizer,
    prompts: Sequence[TokenIds],
    max_tokens: int,
    also_stop: Iterable[int] = (),
) -> list[str]:
    """What the model writes after each. A prompt that repeats is read once."""
    by_length = sorted(map(list, dict.fromkeys(map(tuple, prompts))), key=len)
    stop = stop_ids(model, tokenizer) | set(also_stop)
    texts = {}
    for batch in batched(by_length, BATCH_SIZE):
        for said in roll_out(model, batch, seed=0, stop=stop, max_tokens=max_tokens, top_k=1):
            texts[tuple(said.prompt)] = tokenizer.decode(said.sample, skip_special_tokens=True)
    return [texts[tuple(prompt)] for prompt in prompts]
