"""What a paper calls each method and each column of results."""

from collections.abc import Mapping

from speakgr import tables

METHODS = {
    "base": "Base model",
    "bm25": "BM25",
    "dense": "Dense retrieval",
    "untrained": "Untrained student",
    "popular": "Most popular",
    "prefix": "SID prefix",
    "markov": "Markov chain",
    "sft": "SFT",
    "speakgr": "SpeakGR",
    "adaptive": "Adaptive SpeakGR",
    "replay": "Replay",
    "orbit": "ORBIT",
    "soup": "Soup-to-Go",
    "interpolate": "Interpolation",
    "weight_decay": "Weight decay",
    "lora": "LoRA",
    "orbit_lora": "ORBIT with LoRA",
    "gated_lora": "Gated LoRA",
    "crn": "CRN v2",
    "nullspace": "Nullspace",
    "chat": "Chat",
}
LETTERS = {"alpha": "α", "beta": "β", "epsilon": "ε", "eta": "η", "tau": "τ"}
EXAM = {"trained": "Trained", "reworded": "Reworded", "unseen": "Unseen"}
METRICS = {
    **tables.RETRIEVAL,
    **tables.NEXT_ITEM,
    **tables.DRIFT,
    **tables.OTHER_DRIFT,
    **tables.MECHANISM,
    **tables.COST,
    **EXAM,
    "exact_match": "Exact match",
    "f1": "F1",
    "benchmark_average": "Benchmarks",
    "fkl_change": "Δ FKL, relative",
    "search_weight": "Model's weight, guided",
    "merges": "Merges",
    "parameters": "Trained weights",
    "seeds": "Seeds",
}
# A column's name is a metric's, with any of these before or after it.
PREFIXES = {
    "reread_": "{}, reranked",
    "guided_": "{}, guided",
    "other_text_": "{}, other text",
    "gold_": "{}, gold passage",
    "retrieved_": "{}, retrieved passage",
    "none_": "{}, no passage",
}
SUFFIXES = {"_difference": "Δ {}", "_ratio": "{} ratio"}


def display_name(method: str, chosen: Mapping[str, str] | None = None) -> str:
    """Name a method for a paper: `adaptive@epsilon=0.5` becomes `Adaptive SpeakGR (ε=0.5)`.

    `chosen` holds the user's own names. One for `adaptive` also serves all its variants.
    """
    names = METHODS | dict(chosen or {})
    head = method
    while head not in names and "@" in head:
        head = head.rpartition("@")[0]
    name = names.get(head) or " + ".join(names.get(part, part) for part in head.split("+"))
    settings = []
    for setting in method.removeprefix(head).split("@")[1:]:
        key, equals, value = setting.partition("=")
        settings.append(LETTERS.get(key, key) + equals + value)
    return f"{name} ({', '.join(settings)})" if settings else name


def heading(column: str) -> str | None:
    """Return a column's heading in a paper, or None if it is none of our metrics."""
    if column in METRICS:
        return METRICS[column]
    for prefix, pattern in PREFIXES.items():
        if column.startswith(prefix) and (metric := heading(column.removeprefix(prefix))):
            return pattern.format(metric)
    for suffix, pattern in SUFFIXES.items():
        if column.endswith(suffix) and (metric := heading(column.removesuffix(suffix))):
            return pattern.format(metric)
    return None


def shown_column(column: str) -> str:
    """Return the column that a paper shows for this one, so that less always has a minus sign."""
    return "fkl_change" if column == "fkl_reduction" else column
