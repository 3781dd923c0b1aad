"""The student's own samples, drawn over V_text so that no SID can appear, and their speak loss."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from speakgr.losses import Divergence, chunked_kl, forward_kl
from speakgr.model.decoders import Decoder
from speakgr.model.graphs import GraphDecoder, can_record
from speakgr.model.network import SidModel
from speakgr.model.packing import Tokens
from speakgr.utils import processes
from speakgr.utils.templates import TokenIds, Tokenizer, turn_end

KL_LOGITS = 2**24  # logits in a chunk of the KL: 341 positions for SmolLM2, 110 for Qwen3


@dataclass(frozen=True)
class Rollout:
    """A prompt and the text that was sampled after it, as token ids."""

    prompt: TokenIds
    sample: TokenIds  # ends with the stop token, if one was drawn


def sampled_positions(
    model: SidModel, rollouts: Sequence[Rollout], rows: Sequence[int] = ()
) -> Tokens:
    """Return the packed rollouts, with an output at each position where a token was sampled."""
    sequences = [rollout.prompt + rollout.sample[:-1] for rollout in rollouts]
    return model.pack(sequences, [len(rollout.sample) for rollout in rollouts], rows)


def sampled_tokens(rollouts: Iterable[Rollout]) -> Tensor:
    """Return the token that follows each of the `sampled_positions`: (positions,), on the CPU."""
    return torch.tensor([token for rollout in rollouts for token in rollout.sample])


def stop_ids(model: SidModel, tokenizer: Tokenizer) -> set[int]:
    """Return the tokens that end a text or a chat turn. A model need not declare the latter."""
    declared = model.lm.generation_config.eos_token_id
    ids = declared if isinstance(declared, list) else [declared]
    ends = [*ids, tokenizer.eos_token_id, turn_end(tokenizer)]
    return {token for token in ends if token is not None}


def draw_tokens(
    logits: Tensor, uniform: Tensor, temperature: float, top_k: int, top_p: float
) -> Tensor:
    """Sample a token for each sequence, with temperature, top-k and then top-p.

    Each is found by inverting the cumulative distribution at the sequence's random number.
    logits: (sequences, vocabulary). uniform: (sequences,) in [0, 1). Returns (sequences,).
    """
    best, ids = logits.topk(min(top_k, logits.shape[1]))
    probabilities = (best / temperature).softmax(1)
    in_nucleus = probabilities.cumsum(1) - probabilities < top_p
    cumulative = (probabilities * in_nucleus).cumsum(1)
    choice = (cumulative < uniform[:, None].to(logits.device) * cumulative[:, -1:]).sum(1)
    return ids.gather(1, choice[:, None])[:, 0]


@torch.no_grad()
def roll_out(
    model: SidModel,
    prompts: Sequence[TokenIds],
    *,
    seed: int,
    stop: Collection[int] = (),
    max_tokens: int = 32,
    temperature: float = 0.8,
    top_k: int = 20,
    top_p: float = 0.9,
) -> list[Rollout]:
    """Sample a continuation of each prompt. The defaults are the paper's, not the model's.

    Prompts that do not fit in the device's memory together are continued half at a time.
    """
    # A prompt has its own random numbers, so that its sample does not depend on its neighbours.
    uniform = torch.rand(len(prompts), max_tokens, generator=torch.Generator().manual_seed(seed))

    def continue_some(rows: Sequence[int]) -> list[Rollout]:
        """Continue these prompts together, dropping each from the batch when it stops."""
        rollouts = {row: Rollout(prompts[row], []) for row in rows}
        speaking = torch.tensor(rows)
        longest = max(len(prompts[row]) for row in rows) + max_tokens
        uses_graph = model.allows_graphs and can_record(model, longest)
        decoder = GraphDecoder(model, max_tokens) if uses_graph else Decoder(model, "speak")
        logits = decoder.start([prompts[row] for row in rows])
        for position in range(max_tokens):
            ids = draw_tokens(logits, uniform[speaking, position], temperature, top_k, top_p).cpu()
            for row, token in zip(speaking.tolist(), ids.tolist(), strict=True):
                rollouts[row].sample.append(token)
            going_on = torch.tensor([token not in stop for token in ids.tolist()]).nonzero()[:, 0]
            if position + 1 == max_tokens or len(going_on) == 0:
                break
            speaking = speaking[going_on]
            logits = decoder.extend(going_on, ids[going_on])
        return list(rollouts.values())

    def continue_in_parts(rows: Sequence[int]) -> list[Rollout]:
        """Continue these prompts, halving the batch until it fits in memory."""
        try:
            return continue_some(rows)
        except torch.OutOfMemoryError:
            if len(rows) == 1:
                raise
        half = len(rows) // 2  # outside the handler, whose traceback holds on to the cache
        return continue_in_parts(rows[:half]) + continue_in_parts(rows[half:])

    with model.keeping_casts():
        return processes.spread(continue_in_parts, range(len(prompts)))


def speak_loss(
    student: nn.Module,
    teacher: SidModel,
    rollouts: Sequence[Rollout],
    divergence: Divergence = forward_kl,
    weights: Tensor | None = None,
) -> Tensor:
    """Return KL(π0 ‖ πθ over V_text), summed over the positions at which a token was sampled.

    weights: (positions,), by default 1 each.
    """
    tokens = sampled_positions(teacher, rollouts)
    with torch.no_grad():
        teacher_states = teacher.states(tokens)
    kl = partial(kl_to(teacher, teacher_states), divergence=divergence, weights=weights)
    return student(tokens, "speak", reduce=kl)


def kl_to(teacher: SidModel, states: Tensor) -> Callable[..., Tensor]:
    """Return `chunked_kl` with the teacher's head and `states` filled in.

    states: (positions, hidden).
    """
    head = partial(teacher.head, rows=teacher.vocabulary.text_rows)
    return partial(chunked_kl, head, states, chunk_size=KL_LOGITS // teacher.vocabulary.text_size)


@torch.no_grad()
def entropies(model: SidModel, rollouts: Sequence[Rollout]) -> Tensor:
    """Return the model's entropy in nats at each sampled position: (positions,), on the CPU.

    Each rollout is read alone, so that no neighbour changes how its values round.
    """
    logits = (model(sampled_positions(model, [rollout]), "speak") for rollout in rollouts)
    return torch.cat([torch.special.entr(own.softmax(1)).sum(1) for own in logits]).cpu()
