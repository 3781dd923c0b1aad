"""Chat: `nullspace` in the model's chat format, with a token by which it decides to search.

This method is not in the paper.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speakgr.data.spans import PARAGRAPH_WORDS, questions, spans
from speakgr.errors import UserError
from speakgr.methods.base import Context, Groups, Step
from speakgr.methods.batch import Batch
from speakgr.methods.chat import fit_switch
from speakgr.methods.nullspace import Nullspace, ordinary_text
from speakgr.model import Rollout, SidModel
from speakgr.model.rollouts import sampled_positions, sampled_tokens
from speakgr.model.vocabulary import token_tables
from speakgr.runs.conversing import Turn, chat_template, reply_starts, search_odds
from speakgr.utils import processes
from speakgr.utils.prompts import Question, bundled_turns, reading_turn
from speakgr.utils.sequences import grouped
from speakgr.utils.spans import opening
from speakgr.utils.templates import TokenIds, Tokenizer, encode_text, turn_end

CORPUS_QUESTIONS = 60  # the fit uses up to this many training queries, and this many made-up ones
ORDINARY_TEXTS = 30  # the fit also uses this many texts in which no search is due
QUESTIONS_PER_PASSAGE = 4  # the most that one step's reading loss takes
QUESTION_WORDS = 8  # in a made-up question
REPLY_WORDS = 6  # in a made-up earlier reply


class Chat(Nullspace):
    """Train a retriever that begins each reply either with words or with the search token.

    The search token's row of the head is fitted as a linear classifier before and after training,
    and no training step changes it. Where the training queries have answers, a reading loss also
    trains the model to give those answers from their passages.
    """

    sections = ("chat", *Nullspace.sections)
    converses = True

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        """Refuse a model that has no chat template, or that `Nullspace` refuses."""
        super().check(teacher, tokenizer)
        if not tokenizer.chat_template:
            raise UserError(
                f"model.name: chat needs a chat template, and {teacher.lm.name_or_path} has none. "
                "Choose an instruction-tuned model."
            )

    def prepare(self, context: Context) -> Groups:
        """Load the example turns, fit the search token, and return `Nullspace`'s groups."""
        groups = super().prepare(context)
        self.template = chat_template(context.tokenizer)
        self.other_turns = bundled_turns("other")
        self.follow_ups = bundled_turns("follow-ups")
        answered = (question for question in context.questions if question.answers)
        self.questions_by_passage = grouped((question.passage, question) for question in answered)
        # With tied embeddings the row is also an input to retrieval, so it is fitted first.
        self._fit_search_token(context.student)
        return groups

    def edit_batch(self, batch: Batch, step: Step) -> Batch:
        """Put some queries after an unrelated exchange, and add follow-up turns to some others.

        A follow-up, such as "Tell me more", must retrieve the document of the query before it.
        """
        rng = self._rng(step.index)
        fraction = self.context.config.chat.follow_ups
        examples = zip(batch.queries, batch.documents, strict=True)
        exchanges = [(query, self._made_up_reply(row, rng)) for query, row in examples]
        turns: list[str] = []
        for query in batch.queries:
            earlier = rng.choice(exchanges) if rng.random() < fraction else ()
            turns.append(Turn(query, earlier))
        followed = [index for index in range(len(exchanges)) if rng.random() < fraction]
        for index in followed:
            turns.append(Turn(rng.choice(self.follow_ups), exchanges[index]))

        sources = [*range(len(exchanges)), *followed]  # the example that each turn comes from
        documents = [batch.documents[index] for index in sources]
        weights = None if batch.weights is None else [batch.weights[index] for index in sources]
        return Batch(batch.stage, turns, documents, weights)

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        """Yield the weighted reading loss: the cross-entropy of some answers on one passage."""
        weight = self.context.config.chat.reading_weight
        if not weight or not self.questions_by_passage:
            return
        rng = self._rng(f"reading:{step.index}")
        asked = rng.choice(list(self.questions_by_passage.values()))
        examples = self._reading_examples(asked, rng)
        # In one packed row, the examples share the computation on their common passage.
        tokens = sampled_positions(self.context.student, examples, rows=[0] * len(examples))
        logits = model(tokens, "speak")
        yield weight * F.cross_entropy(logits, sampled_tokens(examples).to(logits.device))

    def before_update(self, model: SidModel, step: Step) -> None:
        """Zero the gradient of the search token's embedding, so that the step leaves it alone."""
        super().before_update(model, step)
        for table in token_tables(model.lm):
            assert table.grad is not None
            table.grad[model.vocabulary.search_id] = 0

    def finish(self, model: SidModel) -> None:
        """Fit the search token again, since training has moved the hidden states a little."""
        self._fit_search_token(model)

    def _rng(self, purpose: object) -> random.Random:
        """Return a generator that depends only on the run's seed and on `purpose`."""
        return random.Random(f"{self.context.config.seed}:chat:{purpose}")

    def _made_up_reply(self, row: int, rng: random.Random) -> str:
        """Return a few words of a passage, to stand for an earlier reply about it."""
        return spans(self.context.passages[row], REPLY_WORDS, 1, rng)[0]

    def _reading_examples(self, asked: Sequence[Question], rng: random.Random) -> list[Rollout]:
        """Return some of one passage's questions, each as a prompt followed by its answer."""
        tokenizer = self.context.tokenizer
        max_tokens = self.context.student.context_tokens
        passage = opening(self.context.passages[asked[0].passage], PARAGRAPH_WORDS)
        end = turn_end(tokenizer)  # Gemma ends a turn with a token of its own
        if end is None:
            end = tokenizer.eos_token_id
        examples = []
        for question in rng.sample(asked, min(QUESTIONS_PER_PASSAGE, len(asked))):
            answer = [*encode_text(tokenizer, question.answers[0]), end]
            prompt = self.template.prompt(reading_turn(question.text, passage))
            excess = max(len(prompt) + len(answer) - max_tokens, 0)
            examples.append(Rollout(prompt[excess:], answer))
        return examples

    def _labelled_turns(self) -> tuple[list[str], list[str]]:
        """Return turns that call for a search, and turns that do not. Some follow an exchange."""
        rng = self._rng("switch")
        context = self.context
        rows = rng.choices(range(len(context.passages)), k=CORPUS_QUESTIONS)
        real = rng.sample(context.questions, min(CORPUS_QUESTIONS, len(context.questions)))
        asked = [*bundled_turns("questions"), *(question.text for question in real)]
        asked += [questions(context.passages[row], QUESTION_WORDS, 1, rng)[0] for row in rows]

        def after_exchange(texts: Sequence[str]) -> list[str]:
            """Return each text as a turn that follows a random question and reply."""
            turns: list[str] = []
            for text in texts:
                question = rng.choice(asked)
                reply = self._made_up_reply(rng.choice(rows), rng)
                turns.append(Turn(text, (question, reply)))
            return turns

        searches = asked + after_exchange([*self.follow_ups, *asked[::4]])
        others = self.other_turns + after_exchange(self.other_turns[::2])
        return searches, others

    def _text_prefixes(self) -> list[TokenIds]:
        """Return beginnings of ordinary text, which the search token must not follow."""
        prefixes = []
        for ids in islice(ordinary_text(self.context), ORDINARY_TEXTS):
            prefixes += [ids[:end] for end in range(2, len(ids) - 1, 6)]
        return prefixes

    def _fit_search_token(self, model: SidModel) -> None:
        """Change the search token's row of the head, so that it wins only where a search is due."""
        searches, others = self._labelled_turns()
        prompts = [self.template.prompt(turn) for turn in searches + others] + self._text_prefixes()
        signs = torch.tensor([1] * len(searches) + [-1] * (len(prompts) - len(searches)))
        states, text_logit = reply_starts(model, prompts)
        odds = search_odds(model, states, text_logit).detach()
        change = processes.on_first(fit_switch, states, odds, signs)
        row = model.lm.get_output_embeddings().weight.detach()[model.vocabulary.search_id]
        row.add_(change.to(row))
