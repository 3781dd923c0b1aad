"""Read and check everything that a run needs, before any long work starts."""

import hashlib
import random
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from torch import Tensor

from speakgr.config import Config
from speakgr.data.checksums import Checksums, checksum
from speakgr.data.collection import Collection
from speakgr.data.prompts import (
    Prompt,
    build_pool,
    encode_prompts,
    mixed_text,
    passage_prompts,
    read_pool,
)
from speakgr.data.prose import Prose, load_prose
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.given import read_embeddings, read_sids
from speakgr.data.splits import Splits, has_pseudo_queries, wording
from speakgr.data.tokens import encode_within
from speakgr.errors import UserError
from speakgr.experiment.tasks import TASKS, Task
from speakgr.measure.machine import choose_device
from speakgr.methods import Context
from speakgr.model import Rollout, SidModel, ground_sids, roll_out, stop_ids
from speakgr.model.drift import DriftText, cut_blocks
from speakgr.model.retriever import Retriever, new_retriever
from speakgr.model.shift import constant_direction, lower_logits
from speakgr.runs.folder import SIDS_FILE, SPLITS_FILE, RunFolder
from speakgr.runs.indexing import fit_sid_space
from speakgr.runs.models import model_checksums, open_original
from speakgr.sids import to_tokens
from speakgr.stored import DOCUMENTS, read_removed, read_stored, without
from speakgr.utils.processes import on_first
from speakgr.utils.prompts import Question, bundled_turns
from speakgr.utils.spans import paragraphs
from speakgr.utils.templates import Template, Tokenizer, make_template

CHAT_REPLY_TOKENS = 48
GIVEN_ROWS = "SIDs or embeddings"  # the name of their checksum


@dataclass(frozen=True)
class Inputs:
    """Everything that a run reads: its settings, its data and the base model."""

    config: Config  # with the SID space that the corpus needs
    collection: Collection
    given_rows: np.ndarray | None  # from sids.file or sids.embeddings
    data_checksums: Checksums  # of the collection and those rows, before any document was removed
    given_prompts: list[Prompt]  # from language.prompts; empty without it
    prose: Prose
    teacher: SidModel
    template: Template
    drift_texts: dict[str, DriftText]  # test, validation, other_text and probe

    @property
    def task(self) -> Task:
        """Return the task, retrieval or recommendation, on these data."""
        return TASKS[self.config.task](self.config, self.collection)

    @property
    def splits(self) -> Splits:
        """Return the ids of the training, validation and test queries."""
        return self.collection.splits

    @cached_property
    def chat_replies(self) -> list[Rollout]:
        """Return the base model's sampled replies to chat turns that no training sees."""
        turns = bundled_turns("held-out")
        count = self.config.evaluation.chat_prompts
        chosen = random.Random(0).sample(turns, min(count, len(turns)))
        tokenizer = self.template.tokenizer
        prompts = encode_prompts(tokenizer, [Prompt(turn, chat=True) for turn in chosen])
        stop = stop_ids(self.teacher, tokenizer)
        return roll_out(self.teacher, prompts, seed=0, stop=stop, max_tokens=CHAT_REPLY_TOKENS)

    def new_student(self, config: Config | None = None, sids: Tensor | None = None) -> Retriever:
        """Return a copy of the teacher with SID tokens, under a variant's config or the run's.

        Without `sids`, the SID embeddings are left as noise.
        """
        config = config or self.config
        student = new_retriever(
            self.teacher,
            self.template,
            self.config.sids.levels,
            self.config.sids.codes,
            users=self.task.user_tokens,
            noise=config.model.sid_noise,
            seed=config.seed,
        )
        if sids is None:
            return student
        self.grounded(config, student, sids)
        # A recommender's whole input is SID tokens, which the shift would make look alike.
        is_shifted = config.model.sid_start == "documents" and self.task.has_text_queries
        if is_shifted and config.model.sid_shift:
            model = student.model
            rows = model.vocabulary.sid_rows
            lower_logits(model, rows, self.shift_direction, config.model.sid_shift)
        return student

    @cached_property
    def shift_direction(self) -> Tensor:
        """Return the base model's `constant_direction` on prose, chat turns and the passages."""
        passages = list(self.collection.taught_texts.values())
        sequences = mixed_text(self.template.tokenizer, self.prose.prompts, passages)
        shortened = [ids[: self.teacher.context_tokens] for ids in sequences]
        return on_first(constant_direction, self.teacher, shortened)

    def grounded(
        self, config: Config, student: Retriever, sids: Tensor, trained_passages: int | None = None
    ) -> Retriever:
        """Initialise the SID embeddings from the passages' words, if `model.sid_start` says so.

        In a trained student, the codes of the first `trained_passages` keep their embeddings.
        """
        if config.model.sid_start == "documents":
            # An item without text has its id in the place of one.
            texts = [
                "" if text == id_ else text for id_, text in self.collection.taught_texts.items()
            ]
            ground_sids(student, texts, sids, trained_passages)
        return student

    def context(
        self,
        config: Config,
        student: Retriever,
        sids: Tensor | None = None,
        trained_passages: int = 0,
    ) -> Context:
        """Return the context for a method's hooks. `config` is that of the method's variant."""
        corpus = self.collection.by_passage
        texts = self.collection.taught_texts
        row_of = {id_: row for row, id_ in enumerate(texts)}
        questions = [
            Question(corpus.queries[q], row_of[corpus.relevant(q)[0]], corpus.answers.get(q, ()))
            for q in self.splits.train
        ]
        passages = list(texts.values())
        pool = self.given_prompts or self._pool(config, passages, questions)
        room = self.teacher.context_tokens - config.speak.max_tokens
        prompts = [ids[-room:] for ids in encode_prompts(self.template.tokenizer, pool)]
        return Context(
            config=config,
            student=student.model,
            teacher=self.teacher,
            tokenizer=student.template.tokenizer,
            prompts=prompts,
            prose=self.prose.prompts,
            passages=passages,
            questions=questions,
            sids=sids,
            trained_passages=trained_passages,
        )

    def _pool(self, config: Config, passages: list[str], asked: list[Question]) -> list[Prompt]:
        """Build the prompts for the speak loss from the prose, the passages and the questions."""
        prose = self.prose.prompts
        speak = config.speak
        if not self.task.has_text_queries:  # a history is no question, and an item may have no text
            passages = paragraphs(prose)
            asked = []
        questions = [question.text for question in asked]
        pool = build_pool(
            prose, passages, questions, speak.pool_size, speak.prompt_words, config.seed
        )
        if every := speak.passage_every:
            longer = passage_prompts(prose, passages, asked, config.seed)
            pool[::every] = islice(longer, len(pool[::every]))
        return pool

    def checksums(self) -> Checksums:
        """Return a checksum of each input's contents.

        A file may therefore move under a finished run, but it may not change.
        """
        sums = self.data_checksums | {"prose": checksum(asdict(self.prose))}
        if self.given_prompts:
            sums["prompts"] = checksum(list(map(asdict, self.given_prompts)))
        return sums | model_checksums(self.teacher, self.template.tokenizer)


def data_checksums(collection: Collection, given_rows: np.ndarray | None) -> Checksums:
    """Return the checksums of the documents, the queries, and any given SIDs or embeddings."""
    corpus = collection.corpus
    contents = {
        "documents": corpus.documents,
        "queries": [corpus.queries, corpus.judgments, asdict(collection.splits)],
        "pseudo_queries": collection.given_pseudo_queries,
    }
    if collection.is_cut:
        contents["passages"] = collection.texts
    if given_rows is not None:
        contents[GIVEN_ROWS] = hashlib.sha256(given_rows.tobytes()).hexdigest()
    return {name: checksum(content) for name, content in contents.items()}


def read_given_rows(config: Config, documents: list[str]) -> np.ndarray | None:
    """Return the SIDs or the embeddings that the user gave for these documents, if any."""
    if config.sids.file:
        return read_sids(config.sids.file, documents, config.data.encoding)
    if config.sids.embeddings:
        return read_embeddings(config.sids.embeddings, documents, config.data.encoding)
    return None


def read_task(config: Config) -> tuple[Collection, Config, np.ndarray | None]:
    """Return the data, `config` with the SID space that they need, and any given rows.

    Those rows are the SIDs or embeddings from `read_given_rows`.
    """
    collection, config = TASKS[config.task].read(config)
    given = read_given_rows(config, list(collection.corpus.documents))
    sids = fit_sid_space(collection, config.sids, given)
    return collection, config.model_copy(update={"sids": sids}), given


def read_inputs(config: Config, folder: Path | None = None) -> Inputs:
    """Read and check the inputs of a run.

    If `folder` holds the run already, its removed documents are left out and its held-out queries
    are kept.
    """
    choose_device(config.device)
    collection, config, given = read_task(config)
    checksums = data_checksums(collection, given)
    if folder and (removed := read_removed(folder)):
        run = RunFolder(folder)
        recorded = run.manifest["checksums"]
        offered = without(collection, removed)
        if checksums.items() <= recorded.items():
            return inputs_for(config, offered, given, checksums)
        # The removed documents may have left the source too, which changes how it is split.
        table = {}
        if config.sids.file and given is not None:
            table = dict(zip(collection.texts, map(to_tokens, given.tolist()), strict=True))
        collection, checksums = as_stored(folder, offered, checksums)
        kept = run.read(SIDS_FILE)
        has_same_sids = not table or all(table.get(id_) == kept[id_] for id_ in collection.texts)
        if given is not None and has_same_sids and GIVEN_ROWS in recorded:
            checksums[GIVEN_ROWS] = recorded[GIVEN_ROWS]
        if config.sids.grow or config.sids.file:  # the space is that which the whole corpus needed
            space = run.config.sids.model_dump(include={"levels", "codes"})
            config = config.model_copy(update={"sids": config.sids.model_copy(update=space)})
    elif folder and holds_out_other_text(folder, checksums):
        collection, checksums = as_stored(folder, collection, checksums)
    return inputs_for(config, collection, given, checksums)


def holds_out_other_text(folder: Path, checksums: Checksums) -> bool:
    """Return whether the run in `folder` tests on its documents' text, with other queries.

    `checksums` are those of the data as they would be split today.
    """
    run = RunFolder(folder)
    if not (run.has(SIDS_FILE) and run.has(DOCUMENTS)):
        return False
    if run.manifest["checksums"]["queries"] == checksums["queries"]:
        return False
    return has_pseudo_queries(run.read(SPLITS_FILE, has="test")["test"])


def as_stored(
    folder: Path, offered: Collection, checksums: Checksums
) -> tuple[Collection, Checksums]:
    """Return the run's own collection, to use in place of one that differs only in its splits.

    Each input that differs in nothing else gets the checksum that the run recorded. Any other
    keeps its own, by which the run is then refused.
    """
    stored = read_stored(folder)
    are_same = _compare(offered, stored)
    recorded = RunFolder(folder).manifest["checksums"]
    return stored, checksums | {name: recorded[name] for name in recorded if are_same.get(name)}


def _compare(offered: Collection, stored: Collection) -> dict[str, bool]:
    """Return whether the two collections agree in what each checksum covers, by its name."""
    ours = _questions(stored.corpus)
    theirs = _questions(offered.corpus)
    return {
        "documents": offered.corpus.documents == stored.corpus.documents,
        "passages": offered.texts == stored.texts,
        # A question that repeats a held-out one is not stored, so the source may judge more.
        "queries": ours.keys() == theirs.keys() and all(ours[q] <= theirs[q] for q in ours),
        "pseudo_queries": offered.given_pseudo_queries == stored.given_pseudo_queries,
    }


def _questions(corpus: Corpus) -> dict[str, set[str]]:
    """Return the documents of each real query by its wording, since ids may be row numbers."""
    found: dict[str, set[str]] = {}
    for query in filter(corpus.relevant, corpus.queries):
        if not has_pseudo_queries([query]):
            found.setdefault(wording(corpus.queries[query]), set()).update(corpus.relevant(query))
    return found


def inputs_for(
    config: Config, collection: Collection, given_rows: np.ndarray | None, checksums: Checksums
) -> Inputs:
    """Load the prose, the prompts and the base model, and check that the texts fit its context."""
    if not collection.passages:
        raise UserError(
            "Every document of the run has been removed, so there is nothing to train on or to "
            "measure. Choose another --out for a new run."
        )
    encoding = config.data.encoding
    prose = load_prose(config.language_text, config.language, encoding)
    prompts = read_pool(config.language.prompts, encoding) if config.language.prompts else []
    teacher, tokenizer = open_original(config)
    texts = _drift_texts(config, prose, teacher, tokenizer)
    task = TASKS[config.task](config, collection)
    template = task.template(tokenizer)
    task.check_lengths(template, teacher.context_tokens)
    room = teacher.context_tokens - config.speak.max_tokens
    encoders = {chat: make_template(tokenizer, chat=chat).encode for chat in (False, True)}
    for number, prompt in enumerate(prompts, start=1):
        encode_within(
            room, encoders[prompt.chat], prompt.text, f"language.prompts: prompt {number}"
        )
    return Inputs(
        config, collection, given_rows, checksums, prompts, prose, teacher, template, texts
    )


def _drift_texts(
    config: Config, prose: Prose, teacher: SidModel, tokenizer: Tokenizer
) -> dict[str, DriftText]:
    """Cut the test, validation, other and probe texts into the blocks that drift is measured on."""
    settings = config.evaluation
    if max(settings.block_tokens, settings.probe_tokens) > teacher.context_tokens:
        raise UserError(
            f"The model reads at most {teacher.context_tokens} tokens. Lower "
            "evaluation.block_tokens and evaluation.probe_tokens to that."
        )

    def cut(text: str, name: str, count: int, size: int = settings.block_tokens) -> DriftText:
        return DriftText(teacher, cut_blocks(tokenizer, text, count, size, name))

    test = config.language.drift_text or "test.txt of language.text"
    validation = "The validation text (language.tuning_articles)"
    return {
        "test": cut(prose.test, test, settings.blocks),
        "validation": cut(prose.tuning, validation, settings.side_blocks),
        "other_text": cut(prose.other, "language.other_text", settings.side_blocks),
        "probe": cut(prose.tuning, validation, settings.probe_blocks, settings.probe_tokens),
    }
