"""Read and check everything that a run needs, before any long work starts."""

import hashlib
from copy import deepcopy
from dataclasses import asdict, dataclass

from speakgr.config import Config
from speakgr.data.corpus import Corpus
from speakgr.data.prompts import build_pool, encode_prompts
from speakgr.data.prose import Prose, load_prose
from speakgr.data.pseudo_queries import Example, read_pseudo_queries
from speakgr.data.sources import load_corpus
from speakgr.data.splits import Splits, split_queries
from speakgr.errors import UserError
from speakgr.files import checksum
from speakgr.indexing import check_sid_space
from speakgr.measure.drift import DriftText, cut_blocks
from speakgr.measure.machine import choose_device
from speakgr.methods import Context
from speakgr.model import SidModel
from speakgr.retriever import Retriever, load_pretrained
from speakgr.templates import Template, make_template, parse_template
from speakgr.vocabulary import base_vocabulary, grow_vocabulary


@dataclass(frozen=True)
class Inputs:
    config: Config
    corpus: Corpus
    splits: Splits
    given_pseudo_queries: list[Example]  # from pseudo_queries.file; empty without one
    prose: Prose
    teacher: SidModel
    template: Template
    drift_texts: dict[str, DriftText]  # test, validation, other_text and probe

    @property
    def held_out_texts(self) -> list[str]:
        return [self.corpus.queries[query] for query in self.splits.held_out]

    def new_student(self) -> Retriever:
        """The teacher with a grown vocabulary: the same weights for every method."""
        config = self.config
        lm, tokenizer = deepcopy(self.teacher.lm), deepcopy(self.template.tokenizer)
        shape = config.sids.levels, config.sids.codes
        vocabulary = grow_vocabulary(
            lm, tokenizer, *shape, noise=config.model.sid_noise, seed=config.seed
        )
        model = SidModel(lm.requires_grad_(), vocabulary, bfloat16=config.model.bfloat16)
        return Retriever(model, parse_template(tokenizer, self.template.text))

    def context(self, config: Config, student: Retriever) -> Context:
        """What a method is given. `config` is the method's own."""
        pool = build_pool(
            self.prose.prompts,
            list(self.corpus.documents.values()),
            [self.corpus.queries[query] for query in self.splits.train],
            config.speak.pool_size,
            config.speak.prompt_words,
            config.seed,
        )
        prompts = encode_prompts(self.template.tokenizer, pool)
        return Context(config, student.model, self.teacher, student.template.tokenizer, prompts)

    def checksums(self) -> dict[str, str]:
        """Of contents, so that a file may move but not change under a finished run."""
        weights, tokenizer = hashlib.sha256(), self.template.tokenizer
        for weight in self.teacher.parameters():
            weights.update(weight.cpu().contiguous().numpy().data)
        contents = {
            "documents": self.corpus.documents,
            "queries": [self.corpus.queries, self.corpus.judgments, asdict(self.splits)],
            "pseudo_queries": self.given_pseudo_queries,
            "prose": asdict(self.prose),
            "tokenizer": [sorted(tokenizer.get_vocab().items()), tokenizer.chat_template],
        }
        sums = {name: checksum(content) for name, content in contents.items()}
        return sums | {"model": weights.hexdigest()}


def read_inputs(config: Config) -> Inputs:
    device = choose_device(config.device)
    corpus = load_corpus(config.data.source)
    file = config.pseudo_queries.file
    pseudo_queries = read_pseudo_queries(file, corpus) if file else []
    if config.data.max_documents:
        corpus = corpus.first(config.data.max_documents)
        pseudo_queries = [example for example in pseudo_queries if example[1] in corpus.documents]
    check_sid_space(len(corpus.documents), config.sids)
    splits = split_queries(corpus, config.data.split_seed)
    prose = load_prose(config)

    lm, tokenizer = load_pretrained(config.model.name)
    teacher = SidModel(lm, base_vocabulary(lm, tokenizer), bfloat16=config.model.bfloat16)
    teacher.requires_grad_(False).to(device)
    template = make_template(tokenizer, config.model.query_template, chat=config.model.chat)

    settings = config.evaluation
    size, tuning = settings.block_tokens, "The tuning text (language.tuning_articles)"
    cuts = {
        "test": (prose.test, settings.blocks, size, "test.txt of language.text"),
        "validation": (prose.tuning, settings.side_blocks, size, tuning),
        "other_text": (prose.other, settings.side_blocks, size, "language.other_text"),
        "probe": (prose.tuning, settings.probe_blocks, settings.probe_tokens, tuning),
    }
    texts = {name: DriftText(teacher, cut_blocks(tokenizer, *cut)) for name, cut in cuts.items()}
    inputs = Inputs(config, corpus, splits, pseudo_queries, prose, teacher, template, texts)
    _check_lengths(inputs)
    return inputs


def _check_lengths(inputs: Inputs) -> None:
    """Nothing is cut short, so whatever outgrows the model's context is refused."""
    limit = getattr(inputs.teacher.text_config, "max_position_embeddings", None)
    if limit is None:
        return
    settings = inputs.config.evaluation
    if max(settings.block_tokens, settings.probe_tokens) > limit:
        raise UserError(
            f"The model reads at most {limit} tokens. Lower evaluation.block_tokens and "
            "evaluation.probe_tokens to that."
        )
    room = limit - inputs.config.sids.levels
    named = [(f"The query {id_!r}", text) for id_, text in inputs.corpus.queries.items()]
    named += [(f"A pseudo-query of {id_!r}", text) for text, id_ in inputs.given_pseudo_queries]
    for name, text in named:
        could_overflow = len((inputs.template.text + text).encode()) > room  # a token has a byte
        if could_overflow and (length := len(inputs.template.encode(text))) > room:
            raise UserError(f"{name} takes {length} tokens; the model has room for {room}. Cut it.")
