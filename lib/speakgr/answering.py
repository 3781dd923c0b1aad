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
    """The first line that the model writes for each. A question that repeats is answered once."""
    template, room = make_template(tokenizer, chat=False), model.context_tokens - ANSWER_TOKENS
    prompts = {asked: template.encode(answer_prompt(*asked)) for asked in questions}
    by_length = sorted(prompts, key=lambda asked: len(prompts[asked]))
    if by_length and (longest := len(prompts[by_length[-1]])) > room:
        raise UserError(
            f"The question {by_length[-1][0]!r:.60} and its passage take {longest} tokens, and the "
            f"model has room for {room}. Shorten it, or train with a lower data.passage_words."
        )
    stop = stop_ids(model, tokenizer) | set(encode_text(tokenizer, "\n")[-1:])
    answers = {}
    for start in range(0, len(by_length), BATCH_SIZE):
        batch = by_length[start : start + BATCH_SIZE]
        encoded = [prompts[asked] for asked in batch]
        said = roll_out(model, encoded, seed=0, stop=stop, max_tokens=ANSWER_TOKENS, top_k=1)
        for asked, rollout in zip(batch, said, strict=True):
            text = tokenizer.decode(rollout.sample, skip_special_tokens=True)
            answers[asked] = text.strip().partition("\n")[0]
    return [answers[asked] for asked in questions]
