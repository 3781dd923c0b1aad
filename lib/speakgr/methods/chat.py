"""Ours: `nullspace` in the model's chat format, with a switch by which it decides to search."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speakgr.errors import UserError
from speakgr.methods.base import Context, Groups, Step
from speakgr.methods.batch import Batch
from speakgr.methods.nullspace import Nullspace, ordinary_text
from speakgr.model import Rollout, SidModel
from speakgr.model.conversing import Turn, chat_template, reply_starts, search_odds
from speakgr.model.rollouts import sampled_positions, sampled_tokens
from speakgr.model.vocabulary import token_tables
from speakgr.utils import processes
from speakgr.utils.prompts import Question, bundled_turns, reading_turn
from speakgr.utils.sequences import grouped
from speakgr.utils.spans import PARAGRAPH_WORDS, opening, questions, spans
from speakgr.utils.templates import TokenIds, Tokenizer, encode_text, turn_end

MARGIN = 6.0  # the log-odds that the switch aims for
RIDGE = 1e-4  # the cost of moving its row
CORPUS_QUESTIONS = 60  # that teach the switch: so many real ones, and as many made
TEXTS = 30  # of prose, which teach it too
QUESTIONS_IN_A_READING = 4
QUESTION_WORDS = 8
REPLY_WORDS = 6


class Chat(Nullspace):
    """The switch is the search token's row of the head. It is fitted apart, and no step moves it.

    Where training questions have answers, the model also learns to give them from their passage.
    """

    sections = ("chat", *Nullspace.sections)
    converses = True

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        super().check(teacher, tokenizer)
        if not tokenizer.chat_template:
            raise UserError(
                f"model.name: chat needs a chat template, and {teacher.lm.name_or_path} has none. "
                "Choose an instruction-tuned model."
            )

    def prepare(self, context: Context) -> Groups:
        groups = super().prepare(context)
        self.template = chat_template(context.tokenizer)
        self.others = bundled_turns("other")
        self.follow_ups = bundled_turns("follow-ups")
        self.answered = grouped((one.passage, one) for one in context.questions if one.answers)
        self._fit_switch(context.student)  # first, since the token's row is also an input
        return groups

    def edit_batch(self, batch: Batch, step: Step) -> Batch:
        """Some queries come after an unrelated exchange, and some gain a follow-up."""
        rng = self._rng(step.index)
        share = self.context.config.chat.follow_ups
        pairs = zip(batch.queries, batch.documents, strict=True)
        exchanges = [(query, self._reply(row, rng)) for query, row in pairs]
        turns: list[str] = [
            Turn(query, rng.choice(exchanges) if rng.random() < share else ())
            for query in batch.queries
        ]
        followed = [at for at in range(len(turns)) if rng.random() < share]
        turns += [Turn(rng.choice(self.follow_ups), exchanges[at]) for at in followed]
        order = [*range(len(exchanges)), *followed]
        weights = batch.weights and [batch.weights[at] for at in order]
        return Batch(batch.stage, turns, [batch.documents[at] for at in order], weights)

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        """The mean cross-entropy of the answers to some questions on one passage."""
        rng = self._rng(f"reading:{step.index}")
        weight = self.context.config.chat.reading_weight
        if weight and self.answered:
            reading = self._reading(rng.choice(list(self.answered.values())), rng)
            tokens = sampled_positions(self.context.student, reading, rows=[0] * len(reading))
            logits = model(tokens, "speak")
            yield weight * F.cross_entropy(logits, sampled_tokens(reading).to(logits.device))

    def before_update(self, model: SidModel, step: Step) -> None:
        super().before_update(model, step)
        for table in token_tables(model.lm):
            assert table.grad is not None
            table.grad[model.vocabulary.search_id] = 0

    def finish(self, model: SidModel) -> None:
        self._fit_switch(model)  # training has moved the states that it reads, a little

    def _rng(self, purpose: object) -> random.Random:
        return random.Random(f"{self.context.config.seed}:chat:{purpose}")

    def _reply(self, row: int, rng: random.Random) -> str:
        return spans(self.context.passages[row], REPLY_WORDS, 1, rng)[0]

    def _reading(self, asked: Sequence[Question], rng: random.Random) -> list[Rollout]:
        """Some questions on one passage, which they share in a pass, each with its answer."""
        tokenizer = self.context.tokenizer
        context = self.context.student.context_tokens
        passage = opening(self.context.passages[asked[0].passage], PARAGRAPH_WORDS)
        reading = []
        end = turn_end(tokenizer)  # Gemma ends a turn with a token of its own
        end = tokenizer.eos_token_id if end is None else end
        for question in rng.sample(asked, min(QUESTIONS_IN_A_READING, len(asked))):
            answer = [*encode_text(tokenizer, question.answers[0]), end]
            prompt = self.template.prompt(reading_turn(question.text, passage))
            reading.append(Rollout(prompt[max(len(prompt + answer) - context, 0) :], answer))
        return reading

    def _switch_examples(self) -> tuple[list[str], list[str]]:
        """Turns that call for a search, and turns that do not. A third follow an exchange."""
        rng = self._rng("switch")
        context = self.context
        rows = rng.choices(range(len(context.passages)), k=CORPUS_QUESTIONS)
        real = rng.sample(context.questions, min(CORPUS_QUESTIONS, len(context.questions)))
        asked = [*bundled_turns("questions"), *(question.text for question in real)]
        asked += [questions(context.passages[row], QUESTION_WORDS, 1, rng)[0] for row in rows]

        def after_exchange(texts: Sequence[str]) -> list[str]:
            replies = (self._reply(rng.choice(rows), rng) for _ in texts)
            return [Turn(text, (rng.choice(asked), next(replies))) for text in texts]

        searches = asked + after_exchange([*self.follow_ups, *asked[::4]])
        return searches, self.others + after_exchange(self.others[::2])

    def _text_so_far(self) -> list[TokenIds]:
        """Beginnings of ordinary text, in the midst of which the token has no place."""
        texts = islice(ordinary_text(self.context), TEXTS)
        return [ids[:end] for ids in texts for end in range(2, len(ids) - 1, 6)]

    def _fit_switch(self, model: SidModel) -> None:
        searches, others = self._switch_examples()
        prompts = [*map(self.template.prompt, searches + others), *self._text_so_far()]
        states, text_logit = reply_starts(model, prompts)
        signs = torch.tensor([1] * len(searches) + [-1] * (len(prompts) - len(searches)))
        odds = search_odds(model, states, text_logit).detach()
        row = model.lm.get_output_embeddings().weight.detach()[model.vocabulary.search_id]
        row.add_(processes.on_first(fit_switch, states, odds, signs).to(row))


def fit_switch(states: Tensor, odds: Tensor, signs: Tensor) -> Tensor:
    """A small change to a row of the head that brings each sign · log-odds near the margin.

    states: (turns, hidden). odds, as they are now, and signs of ±1: (turns,). Returns (hidden,).
    """
    states, odds, signs = (part.cpu().double() for part in (states, odds, signs))
    ridge = RIDGE * states.square().sum(1).mean()
    change = states.new_zeros(states.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        shortfall = (MARGIN - signs * (odds + states @ change)).relu()
        (total := shortfall.square().mean() + ridge * change.square().sum()).backward()
        return total

    optimiser.step(loss)
    return change.detach()
