"""Take a snapshot of a model in training: how it retrieves, what it says, and where it drifts."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from speakgr.data.prompts import Prompt, encode_prompts
from speakgr.experiment.inputs import Inputs
from speakgr.model import Retriever, Rollout, SidModel, roll_out, stop_ids
from speakgr.model.drift import DriftText
from speakgr.runs.search import Search
from speakgr.utils.files import JsonObject

SHOWN_PROMPTS = (
    Prompt("What is the capital of France?", chat=True),
    Prompt("Explain in two sentences why the sky is blue.", chat=True),
    Prompt("Write a short note to thank a neighbour for watering my plants.", chat=True),
    Prompt("The lighthouse stood at the end of the pier, and every night", chat=False),
    Prompt("Photosynthesis is the process by which", chat=False),
)
SHOWN_PASSAGE = Prompt(
    "The train left Paris at nine in the morning and reached the coast before noon. "
    "Anna, who had never seen the sea, put down her book and looked out of the window.",
    chat=False,
)
SNAPSHOT_QUERIES = 40  # enough for a curve, and few enough to search at many steps


def sample(inputs: Inputs, model: SidModel, prompts: Sequence[Prompt]) -> list[Rollout]:
    """Sample a continuation of each prompt. Every model gets the same random numbers."""
    tokenizer = inputs.template.tokenizer
    return roll_out(
        model,
        encode_prompts(tokenizer, prompts),
        seed=inputs.config.seed,
        stop=stop_ids(model, tokenizer),
        max_tokens=inputs.config.evaluation.sample_tokens,
    )


def speak(
    inputs: Inputs, model: SidModel, prompts: Sequence[Prompt] = SHOWN_PROMPTS
) -> list[dict[str, str]]:
    """Return each prompt with the text that the model writes after it."""
    decode = inputs.template.tokenizer.decode
    return [
        {"prompt": prompt.text, "text": decode(said.sample, skip_special_tokens=True)}
        for prompt, said in zip(prompts, sample(inputs, model, prompts), strict=True)
    ]


def token_kl(inputs: Inputs, model: SidModel, ids: list[int]) -> dict[str, list[Any]]:
    """Return each token, and the KL at the position that predicts it.

    Nothing predicts the first token, so its KL is given as zero.
    """
    [positions] = DriftText(inputs.teacher, [ids]).by_position(model)
    return {
        "tokens": [inputs.template.tokenizer.decode([token]) for token in ids],
        "kl": [0.0, *(round(kl, 3) for kl in positions[:, 0].tolist())],
    }


def take_snapshot(inputs: Inputs, retriever: Retriever, search: Search) -> JsonObject:
    """Return a snapshot's validation metrics, text samples and KL for each token.

    The caller adds the drift. A snapshot reads no test query, and holds none of the corpus.
    """
    metrics = {}
    if validation := inputs.collection.scored.validation:
        queries = validation[:: math.ceil(len(validation) / SNAPSHOT_QUERIES)]
        scores = inputs.task.score(queries, inputs.task.rank(search, retriever, queries))
        metrics = {name: fmean(values) for name, values in scores.items()}
    [passage] = encode_prompts(inputs.template.tokenizer, [SHOWN_PASSAGE])
    return metrics | {
        "samples": speak(inputs, retriever.model),
        "passage": token_kl(inputs, retriever.model, passage),
    }
