"""`speakgr run --dry-run`: what a run would take, worked out from shapes and counts alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from speakgr import runs
from speakgr.config import Config
from speakgr.data.histories import from_query, in_one_stage, training_windows
from speakgr.data.readers.sources import named_to_fetch
from speakgr.data.stages import STAGES, stage_steps
from speakgr.errors import GATED, loading
from speakgr.experiment.inputs import read_task
from speakgr.experiment.variants import Request, Variant, resolve_variants
from speakgr.measure.machine import (
    choose_device,
    describe_hardware,
    has_bfloat16,
    in_bfloat16,
    matmul_rate,
)
from speakgr.methods import Method, SpeakGR
from speakgr.methods.combined import parts_of
from speakgr.methods.crn import Crn
from speakgr.methods.lora import GatedLora, Lora
from speakgr.methods.nullspace import Nullspace
from speakgr.model.network import decoder_layers
from speakgr.model.pretrained import load_pretrained
from speakgr.model.rollouts import KL_LOGITS
from speakgr.model.vocabulary import token_tables
from speakgr.runs.indexing import size_sid_space
from speakgr.tables import Table, markdown
from speakgr.training.loop import SHARED_MICRO_BATCH
from speakgr.utils.files import bundled, locate, read_json
from speakgr.utils.spans import PASSAGE_WORDS, WORD

TOKENS_PER_WORD = 1.4  # of English prose
MARKUP_TOKENS = {False: 3, True: 15}  # around a query, without and with a chat turn
EFFICIENCY = {"cpu": 0.5, "cuda": 0.3}  # of the matmul rate: our bench's, and a guess
KL_COPIES = 8  # tensors of a chunk's size that are alive at once
GATED_MODELS = ("google/gemma", "meta-llama/")


@dataclass(frozen=True)
class Shape:
    weights: int
    head: int  # of those, the weights of one table with a row for every token
    layers: int
    layer_values: int  # that one layer keeps for the backward pass, for each token
    hidden: int
    tables: int  # the weights of the embedding, and of the head unless it is tied
    per_rank: int  # the weights of an adapter of rank 1
    inner: int  # the width of an MLP


@dataclass(frozen=True)
class Size:
    documents: int
    training_queries: int
    query_words: float
    characters: int
    is_embedded: bool = True  # items that come with SIDs or embeddings are not


def read_architecture(name: str) -> Any:
    """From `data/models.json`, or else from the model's config file. No weights are read."""
    if name == "tiny":
        return load_pretrained(name)[0].config
    if known := read_json(bundled("models.json"))["shapes"].get(name):
        return AutoConfig.for_model(**known)
    with loading(f"the model {name}"):
        return AutoConfig.from_pretrained(name, trust_remote_code=False)


def read_shape(name: str) -> Shape:
    config = read_architecture(name)
    with loading(f"the model {name}"), torch.device("meta"):
        return shape_of(AutoModelForCausalLM.from_config(config, trust_remote_code=False))


def shape_of(lm: Any) -> Shape:
    config = lm.config.get_text_config()
    hidden, heads = config.hidden_size, config.num_attention_heads
    attention = heads * (getattr(config, "head_dim", None) or hidden // heads)
    inner = getattr(config, "intermediate_size", None) or 4 * hidden
    matrices = [w for layer in decoder_layers(lm) for w in layer.parameters() if w.dim() == 2]
    return Shape(
        weights=sum(weight.numel() for weight in lm.parameters()),
        head=lm.get_input_embeddings().weight.numel(),
        layers=config.num_hidden_layers,
        layer_values=6 * hidden + 7 * attention + 4 * inner,
        hidden=hidden,
        tables=sum(table.numel() for table in token_tables(lm)),
        per_rank=sum(sum(matrix.shape) for matrix in matrices),
        inner=inner,
    )


def read_size(config: Config) -> Size:
    """Counted if the corpus is at hand, and otherwise in round figures."""
    if config.recommends:
        return _size_of_histories(config)
    source, most = config.data.source, config.data.max_documents
    if named := named_to_fetch(source):
        documents = min(most or named.documents, named.documents)
        queries = round(0.8 * named.queries * documents / named.documents)
        return Size(documents, queries, query_words=9, characters=2000 * documents)
    collection, _ = read_task(config)
    corpus, train = collection.by_passage, collection.splits.train
    words = fmean(len(WORD.findall(text)) for text in islice(corpus.queries.values(), 1000))
    examples = sum(len(corpus.relevant(query)) for query in train)
    return Size(len(corpus.documents), examples, words, sum(map(len, corpus.documents.values())))


def _size_of_histories(config: Config) -> Size:
    collection, config = read_task(config)
    windows, texts = training_windows(collection), collection.texts
    tokens = config.sids.levels * fmean(len(from_query(query)[1]) for query, _ in windows)
    characters, given = sum(map(len, texts.values())), config.sids.file or config.sids.embeddings
    return Size(len(texts), len(windows), tokens / TOKENS_PER_WORD, characters, not given)


def _sequence_tokens(config: Config, size: Size) -> tuple[list[float], float]:
    """The length of an example at each stage, and of a language prompt with its sample."""
    spans = not (config.pseudo_queries.file or config.pseudo_queries.model)
    pseudo = config.pseudo_queries.span_words if spans else size.query_words
    around = MARKUP_TOKENS[config.model.chat] + config.sids.levels - 1
    words = (config.train.document_words, pseudo, size.query_words)
    prompt = TOKENS_PER_WORD * config.speak.prompt_words + MARKUP_TOKENS[True] / 2
    if every := config.speak.passage_every:
        prompt += TOKENS_PER_WORD * (PASSAGE_WORDS - config.speak.prompt_words) / every
    return [TOKENS_PER_WORD * count + around for count in words], prompt + config.speak.max_tokens


def added_weights(method: Method, config: Config, shape: Shape) -> int | None:
    """Those that train beside a frozen backbone, as an adapter's do. Otherwise None."""
    for part in parts_of(method):
        if isinstance(part, Lora | GatedLora):
            return config.lora.rank * shape.per_rank
        if isinstance(part, Nullspace):  # its change, which it keeps beside the weights
            return shape.layers * shape.hidden * shape.inner
        if isinstance(part, Crn):
            return config.crn.rank * (shape.hidden + config.sids.levels * config.sids.codes)
    return None


def training_bytes(config: Config, shape: Shape, size: Size, added: int | None = None) -> float:
    """For one process without FSDP, with every activation counted as float32."""
    examples, rollout = _sequence_tokens(config, size)
    train, speak = config.train, config.speak
    tokens = max(
        min(train.batch_size, train.micro_batch_size or SHARED_MICRO_BATCH) * max(examples),
        min(speak.prompts, speak.micro_batch_size) * rollout,
    )
    values = shape.layers * shape.layer_values
    if train.gradient_checkpointing:
        values = shape.layers * shape.hidden + shape.layer_values
    # The teacher, the student and autocast's half-size copy; a gradient and Adam's two moments.
    # For the SID rows' sake, their whole tables have those three.
    trained = shape.weights if added is None else added + shape.tables
    held = (2 + 0.5 * in_bfloat16(config)) * shape.weights + (added or 0)
    held += (1 + 2 * (train.optimiser == "adamw")) * trained
    return 4 * (held + 2 * shape.head + tokens * values + KL_COPIES * KL_LOGITS)


def _method_row(variant: Variant, shape: Shape, size: Size, rate: float) -> list[str]:
    config = variant.config
    pseudo_queries = size.documents * config.pseudo_queries.per_document
    steps = stage_steps([size.documents, pseudo_queries, size.training_queries], config.train)
    if config.recommends:
        steps = stage_steps([0, 0, size.training_queries], in_one_stage(config.train))
    examples, rollout = _sequence_tokens(config, size)
    pairs = zip(steps, examples, strict=True)
    retrieval = config.train.batch_size * sum(count * length for count, length in pairs)
    speaks = any(isinstance(part, SpeakGR) for part in parts_of(variant.method))
    speak = sum(steps) * config.speak.prompts * rollout * speaks
    # For each token a weight costs 2 operations forward, 2 to pass the gradient on, and 2 for
    # its own gradient if it trains. Sampling and the teacher add 4, and speaking needs the head.
    added, backbone = added_weights(variant.method, config, shape), shape.weights - shape.head
    per_token = 6 * backbone if added is None else 4 * backbone + 6 * added
    operations = per_token * retrieval + (per_token + 6 * shape.head + 4 * shape.weights) * speak
    memory = training_bytes(config, shape, size, added)
    if any(isinstance(part, Nullspace) for part in parts_of(variant.method)):
        bases = shape.layers * shape.inner**2  # found once, and used twice in each step
        read = config.nullspace.tokens_per_input * shape.inner
        operations += 2 * read * (backbone + bases) + 4 * sum(steps) * shape.hidden * bases
        memory += 4 * bases
    return [
        variant.name,
        " + ".join(f"{count:,}" for count in steps),
        f"{retrieval:,.0f}",
        f"{speak:,.0f}",
        f"{operations / rate / 3600:,.2f}",
        f"{memory / 1e9:.1f}",
    ]


def _downloads(config: Config, shape: Shape, size: Size) -> Table:
    known = read_json(bundled("models.json"))["gigabytes"]
    models = {config.model.name: 2 * shape.weights / 1e9}  # as stored, in 16 bits
    embedder = config.sids.embedder if size.is_embedded else None
    models |= {name: known.get(name) for name in (embedder, config.pseudo_queries.model) if name}
    built_in = ("tiny", "hashed")
    sizes = {
        name: gb for name, gb in models.items() if name not in built_in and not Path(name).exists()
    }
    if named := named_to_fetch(config.data.source):
        sizes[named.repository] = named.gigabytes
    prose = config.language_text
    if prose.startswith("wikitext-2") and not (locate(prose) or locate("Salesforce/wikitext")):
        sizes["Salesforce/wikitext"] = 0.01
    rows = [[name, "?" if gb is None else f"{gb:.2f}"] for name, gb in sizes.items()]
    return [["Download, unless cached", "GB"], *(rows or [["nothing", "0"]])]


def dry_run(config: Config, methods: Sequence[Request]) -> str:
    variants = resolve_variants(methods, config)
    size, shape = read_size(config), read_shape(config.model.name)
    device = choose_device(config.device)
    size_sid_space(size.documents, config.sids)
    bfloat16 = in_bfloat16(config) and has_bfloat16(device)
    rate = EFFICIENCY.get(device.type, 0.3) * matmul_rate(device, bfloat16=bfloat16)
    header = ["Method", f"Steps ({', '.join(STAGES)})", "Retrieval tokens", "Speak tokens"]
    table = [
        [*header, "Hours", "Memory (GB)"],
        *(_method_row(v, shape, size, rate) for v in variants),
    ]
    per_document = 4 * 1024 + 100 * config.pseudo_queries.per_document  # an embedding, and those
    disk = runs.disk_needed(4 * shape.weights, len(variants)) + size.characters
    disk += per_document * size.documents
    name = config.model.name
    licence = f"{name} is gated. {GATED}\n" if name.startswith(GATED_MODELS) else ""
    return (
        f"{name}, {shape.weights / 1e6:,.0f} million weights; {config.data.source}, "
        f"{size.documents:,} documents and {size.training_queries:,} training queries.\n\n"
        f"{markdown(table)}\n\n{markdown(_downloads(config, shape, size))}\n\n"
        f"{licence}The run folder needs up to {disk / 1e9:.1f} GB of disk.\n"
        "These are estimates. Hours are for the training steps alone, in one process on this "
        f"machine's {describe_hardware(device)['device']}, at {rate / 1e12:.3g} TFLOP/s."
    )
