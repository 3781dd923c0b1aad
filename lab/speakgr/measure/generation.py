"""Answer a question from a passage, greedily and with SID tokens masked."""

from collections.abc import Iterable, Sequence

from speakgr.data.tokens import encode_within, line_end
from speakgr.model.network import SidModel
from speakgr.model.rollouts import roll_out, stop_ids
from speakgr.utils.prompts import answer_prompt
from speakgr.utils.sequences import batched
from speakgr.utils.templates import TokenIds, Tokenizer, make_template

ANSWER_TOKENS = 16  # of an answer that is scored
BATCH_SIZE = 16
QuestionAndPassage = tuple[str, str | None]  # its text, and the passage to answer it from


def answer(
    model: SidModel, tokenizer: Tokenizer, questions: Sequence[QuestionAndPassage]
) -> list[str]:
    """Return a short answer to each question: one line, of at most `ANSWER_TOKENS` tokens."""
    prompts = [_prompt(model, tokenizer, *asked) for asked in questions]
    texts = continuations(model, tokenizer, prompts, ANSWER_TOKENS, line_end(tokenizer))
    return [text.strip().partition("\n")[0] for text in texts]


def whole_answer(
    model: SidModel, tokenizer: Tokenizer, question: str, passage: str, max_tokens: int
) -> str:
    """Return an answer to the end of its line. It ends in … if it ran out of room."""
    prompt = _prompt(model, tokenizer, question, passage)
    ends = stop_ids(model, tokenizer)
    stop = ends | set(line_end(tokenizer))
    room = min(max_tokens, model.context_tokens - len(prompt))
    [said] = roll_out(model, [prompt], seed=0, stop=stop, max_tokens=room, top_k=1)
    text = _decode(tokenizer, said.sample, ends).lstrip()
    line, has_ended, _ = text.partition("\n")
    if has_ended or said.sample[-1] in stop:
        return line.rstrip()
    return f"{line.rstrip()} …"


def _prompt(model: SidModel, tokenizer: Tokenizer, question: str, passage: str | None) -> TokenIds:
    """Return the token ids of a question with its passage, leaving room for the answer."""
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
    """Return what the model writes after each prompt. A prompt that repeats is read once."""
    distinct = dict.fromkeys(tuple(prompt) for prompt in prompts)
    by_length = sorted((list(prompt) for prompt in distinct), key=len)
    ends = stop_ids(model, tokenizer)
    stop = ends | set(also_stop)
    texts = {}
    for batch in batched(by_length, BATCH_SIZE):
        for said in roll_out(model, batch, seed=0, stop=stop, max_tokens=max_tokens, top_k=1):
            texts[tuple(said.prompt)] = _decode(tokenizer, said.sample, ends)
    return [texts[tuple(prompt)] for prompt in prompts]


def _decode(tokenizer: Tokenizer, sample: TokenIds, ends: set[int]) -> str:
    """Return a sample's text without its end token, which a tokenizer may not count as special."""
    return tokenizer.decode([id_ for id_ in sample if id_ not in ends], skip_special_tokens=True)
