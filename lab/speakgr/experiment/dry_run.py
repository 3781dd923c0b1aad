"""Estimate what a run would take from shapes and counts alone (`speakgr run --dry-run`)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from speakgr.config import Config
from speakgr.data.histories import from_query, in_one_stage, training_examples
from speakgr.data.locating import locate
from speakgr.data.readers.sources import named_to_fetch
from speakgr.data.spans import PASSAGE_WORDS
from speakgr.data.stages import STAGES, stage_steps
from speakgr.errors import GATED, loading, refuse_missing_folder
from speakgr.experiment.inputs import read_task
from speakgr.experiment.variants import Request, Variant, resolve_variants, row_names, to_train
from speakgr.measure.machine import in_bfloat16
from speakgr.methods.base import SPEAKS
from speakgr.model.pretrained import load_pretrained
from speakgr.model.rollouts import KL_LOGITS
from speakgr.model.vocabulary import token_tables
from speakgr.runs.folder import disk_needed
from speakgr.runs.indexing import size_sid_space
from speakgr.runs.paths import BUILT_IN
from speakgr.tables import Table, markdown
from speakgr.utils.files import bundled, read_json
from speakgr.utils.spans import WORD

TOKENS_PER_WORD = 1.4  # of English prose
MARKUP_TOKENS = {False: 3, True: 15}  # around a query, without and with a chat turn
KL_COPIES = 8  # tensors of a chunk's size that are alive at once
MICRO_BATCH = 16  # the memory is estimated for so many at once; a larger card takes more
GATED_MODELS = ("google/gemma", "meta-llama/")


class Shape:
    """A model's sizes, which need none of its weights' values."""

    def __init__(self, lm: Any) -> None:
        config = lm.config.get_text_config()
        self.hidden = config.hidden_size
        self.layers = config.num_hidden_layers
        heads = config.num_attention_heads
        attention = heads * (getattr(config, "head_dim", None) or self.hidden // heads)
        inner = getattr(config, "intermediate_size", None) or 4 * self.hidden
        # What one layer keeps for the backward pass, for each token.
        self.layer_values = 6 * self.hidden + 7 * attention + 4 * inner
        self.weights = lm.num_parameters()
        self.head = lm.get_input_embeddings().weight.numel()  # one table, with a row for each token
        self.tables = sum(table.numel() for table in token_tables(lm))  # a tied head counts once


@dataclass(frozen=True)
class Size:
    """The sizes of a corpus that a run's cost depends on."""

    documents: int
    training_queries: int
    query_words: float
    characters: int
    is_embedded: bool = True  # items that come with SIDs or embeddings are not


def read_architecture(name: str) -> Any:
    """Return a model's config, from `data/models.json` or else its own file, without weights."""
    if name == "tiny":
        return load_pretrained(name)[0].config
    if known := read_json(bundled("models.json"))["shapes"].get(name):
        return AutoConfig.for_model(**known)
    refuse_missing_folder(name)
    with loading(f"the model {name}"):
        return AutoConfig.from_pretrained(name, trust_remote_code=False)


def read_shape(name: str) -> Shape:
    """Return a model's sizes, by building it on the meta device."""
    config = read_architecture(name)
    with loading(f"the model {name}"), torch.device("meta"):
        return Shape(AutoModelForCausalLM.from_config(config, trust_remote_code=False))


def read_size(config: Config) -> tuple[Size, Config]:
    """Return the size of the corpus, and the config that suits it.

    A corpus at hand is counted. One that would have to be downloaded is estimated in round numbers.
    """
    if named := named_to_fetch(config.data.source):
        documents = min(config.data.max_documents or named.documents, named.documents)
        queries = round(0.8 * named.queries * documents / named.documents)
        size_sid_space(documents, config.sids)
        return Size(documents, queries, query_words=9, characters=2000 * documents), config
    collection, config, given = read_task(config)
    corpus = collection.by_passage
    if config.recommends:
        histories = training_examples(collection, config.recommend)
        examples = len(histories)
        items = fmean(len(from_query(query)[1]) for query, _ in histories)
        words = config.sids.levels * items / TOKENS_PER_WORD
    else:
        lengths = [len(WORD.findall(text)) for text in islice(corpus.queries.values(), 1000)]
        words = fmean(lengths or [config.pseudo_queries.span_words])
        examples = sum(len(corpus.relevant(query)) for query in collection.splits.train)
    characters = sum(map(len, corpus.documents.values()))
    is_embedded = given is None or not config.recommends
    return Size(len(corpus.documents), examples, words, characters, is_embedded), config


def _sequence_tokens(config: Config, size: Size) -> tuple[list[float], float]:
    """Return the tokens in an example of each stage, and in a language prompt with its sample."""
    spans = not (config.pseudo_queries.file or config.pseudo_queries.model)
    pseudo = config.pseudo_queries.span_words if spans else size.query_words
    around = MARKUP_TOKENS[config.model.chat] + config.sids.levels - 1
    words = (config.train.document_words, pseudo, size.query_words)
    prompt = TOKENS_PER_WORD * config.speak.prompt_words + MARKUP_TOKENS[True] / 2
    if every := config.speak.passage_every:
        prompt += TOKENS_PER_WORD * (PASSAGE_WORDS - config.speak.prompt_words) / every
    return [TOKENS_PER_WORD * count + around for count in words], prompt + config.speak.max_tokens


def training_bytes(config: Config, shape: Shape, size: Size, *, frozen: bool = False) -> float:
    """Estimate the memory that training needs, in one process without FSDP.

    Every activation is counted as float32. Unless the backbone is `frozen`, all of it is taken to
    train.
    """
    examples, rollout = _sequence_tokens(config, size)
    train = config.train
    speak = config.speak
    tokens = max(
        min(train.batch_size, train.micro_batch_size or MICRO_BATCH) * max(examples),
        min(speak.prompts, speak.micro_batch_size) * rollout,
    )
    values = shape.layers * shape.layer_values
    if train.gradient_checkpointing:
        values = shape.layers * shape.hidden + shape.layer_values
    # Every weight is in the teacher and the student, and autocast keeps a half-size copy.
    weight_copies = 2.5 if in_bfloat16(config) else 2
    # A trained weight has a gradient, and AdamW's two moments. The SID embeddings always train,
    # so the whole tables that hold them count.
    training_copies = 3 if train.optimiser == "adamw" else 1
    trained = shape.tables if frozen else shape.weights
    held = weight_copies * shape.weights + training_copies * trained
    return 4 * (held + 2 * shape.head + tokens * values + KL_COPIES * KL_LOGITS)


def _method_row(variant: Variant, shape: Shape, size: Size) -> list[str]:
    """Return a method's name, steps, retrieval tokens, speak tokens and memory, as text."""
    config = variant.config
    pseudo_queries = size.documents * config.pseudo_queries.per_document
    steps = stage_steps([size.documents, pseudo_queries, size.training_queries], config.train)
    if config.recommends:
        steps = stage_steps([0, 0, size.training_queries], in_one_stage(config.train))
    examples, rollout = _sequence_tokens(config, size)
    pairs = zip(steps, examples, strict=True)
    retrieval = config.train.batch_size * sum(count * length for count, length in pairs)
    speak = sum(steps) * config.speak.prompts * rollout if SPEAKS in variant.method.roles else 0
    memory = training_bytes(config, shape, size, frozen=variant.method.freezes_backbone)
    return [
        variant.name,
        " + ".join(f"{count:,}" for count in steps),
        f"{retrieval:,.0f}",
        f"{speak:,.0f}",
        f"{memory / 1e9:.1f}",
    ]


def _downloads(config: Config, shape: Shape, size: Size) -> Table:
    """Return a table of the models and data that the run would download, with their sizes."""
    known = read_json(bundled("models.json"))["gigabytes"]
    models = {config.model.name: 2 * shape.weights / 1e9}  # as stored, in 16 bits
    embedder = config.sids.embedder if size.is_embedded else None
    models |= {name: known.get(name) for name in (embedder, config.pseudo_queries.model) if name}
    sizes = {
        name: gb for name, gb in models.items() if name not in BUILT_IN and not Path(name).exists()
    }
    if named := named_to_fetch(config.data.source):
        sizes[named.repository] = named.gigabytes
    prose = config.language_text
    if prose.startswith("wikitext-2") and not (locate(prose) or locate("Salesforce/wikitext")):
        sizes["Salesforce/wikitext"] = 0.01
    rows = [[name, "?" if gb is None else f"{gb:.2f}"] for name, gb in sizes.items()]
    return [["Download, unless cached", "GB"], *(rows or [["nothing", "0"]])]


def dry_run(config: Config, methods: Sequence[Request], folder: Path | None = None) -> str:
    """Return a report of the steps, memory, downloads and disk that a run would need.

    As in a real run, `methods` may name a user's method that `folder` holds, such as `Mine_2`. It
    needs no training, so it is not counted.
    """
    row_names(methods, config, folder)  # a wrong name is refused before any data are read
    size, config = read_size(config)
    shape = read_shape(config.model.name)
    requests = to_train(methods, folder)
    variants = resolve_variants(requests, config, folder)
    steps = f"Steps ({', '.join(STAGES)})"
    table = [["Method", steps, "Retrieval tokens", "Speak tokens", "Memory (GB)"]]
    table += [_method_row(variant, shape, size) for variant in variants]
    # Each document has an embedding, and its pseudo-queries.
    per_document = 4 * 1024 + 100 * config.pseudo_queries.per_document
    disk = disk_needed(4 * shape.weights, len(variants)) + size.characters
    disk += per_document * size.documents
    name = config.model.name
    licence = f"{name} is gated. {GATED}\n" if name.startswith(GATED_MODELS) else ""
    stored = "".join(
        f"{request} is in {folder} already, and needs no training.\n"
        for request in methods
        if request not in requests
    )
    return (
        f"{name}, {shape.weights / 1e6:,.0f} million weights; {config.data.source}, "
        f"{size.documents:,} documents and {size.training_queries:,} training queries.\n\n"
        f"{markdown(table)}\n\n{markdown(_downloads(config, shape, size))}\n\n"
        f"{stored}{licence}"
        f"The run folder needs up to {disk / 1e9:.1f} GB of disk. These are estimates."
    )
