"""Answer a question from a passage, greedily and with SID tokens masked."""

from collections.abc import Sequence

from speakgr.data.prompts import answer_prompt
from speakgr.errors import UserError
from speakgr.model import SidModel
from speakgr.rollouts import roll_out, stop_ids
from speakgr.templates import Tokenizer, encode_text, make_template

ANSWER_TOKENS = 16
BATCH_SIZE = 16
Question = tuple[str, str | None]  # its text, and the passage to answer it from


def answer(model: SidModel, tokenizer: Tokenizer, questions: Sequence[Question]) -> list[str]:
    template, room = make_template(tokenizer, chat=False), model.context_tokens - ANSWER_TOKENS
    prompts = [template.encode(answer_prompt(*asked)) for asked in questions]
    for (question, _), prompt in zip(questions, prompts, strict=True):
        if len(prompt) > room:
            raise UserError(
                f"The question {question!r:.60} and its passage take {len(prompt)} tokens, and the "
                f"model has room for {room}. Shorten it, or train with a lower data.passage_words."
            )
    return first_lines(model, tokenizer, prompts)


def first_lines(
    model: SidModel,
    tokenizer: Tokenizer,
    prompts: Sequence[list[int]],
    max_tokens: int = ANSWER_TOKENS,
    *,
    skips_blank: bool = False,
) -> list[str]:
    """The first line that the model writes after each. A prompt that repeats is read once.

    With `skips_blank` it is the first that holds text, and the model writes on past line ends.
    """
    by_length = sorted(dict.fromkeys(map(tuple, prompts)), key=len)
    line_end = [] if skips_blank else encode_text(tokenizer, "\n")[-1:]
    stop = stop_ids(model, tokenizer) | set(line_end)
    lines = {}
    for start in range(0, len(by_length), BATCH_SIZE):
        batch = list(map(list, by_length[start : start + BATCH_SIZE]))
        for said in roll_out(model, batch, seed=0, stop=stop, max_tokens=max_tokens, top_k=1):
            text = tokenizer.decode(said.sample, skip_special_tokens=True)
            lines[tuple(said.prompt)] = text.strip().partition("\n")[0]
    return [lines[tuple(prompt)] for prompt in prompts]
