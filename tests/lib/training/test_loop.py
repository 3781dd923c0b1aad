import pytest
import torch

from speakgr.decoding import build_trie
from speakgr.methods import SFT, SpeakGR, Step
from speakgr.methods.batch import Batch
from speakgr.training.loop import (
    _first_micro_batch,
    retrieval_losses,
    schedule,
    start_training,
    train,
)
from support import ARCHITECTURES, gradient, make_context, make_pair, plain_sid_score

QUERIES = ["bees", "how tides turn", "a", "glass", "why bread rises", "rail", "sleep?", "lava"]
SIDS = torch.cartesian_prod(torch.tensor([0, 3]), torch.tensor([1, 2]), torch.tensor([0, 2]))
BATCH = Batch("queries", QUERIES, list(range(8)))


def start(method, architecture="llama", *, changes=None, **settings):
    """The state, and a function that trains it for some steps."""
    teacher, retriever = make_pair(architecture, **changes or {})
    context = make_context(teacher, retriever, train=settings)
    state = start_training(method, context)

    def take(steps, *after_step):
        train(state, retriever, SIDS, [BATCH] * steps, context.config.train, *after_step)

    return state, retriever, take


def plain_loss(retriever):
    pairs = zip(QUERIES, SIDS.tolist(), strict=True)
    return -sum(plain_sid_score(retriever, query, sid) for query, sid in pairs) / SIDS.numel()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("size", [1, 7, 8])
def test_micro_batches_of_7_and_1_give_the_plain_gradient_of_8(architecture, size):
    _, retriever = make_pair(architecture, spare=20)
    model = retriever.model
    ours = gradient(model, retrieval_losses(retriever, BATCH, SIDS, size, SFT()))
    torch.testing.assert_close(ours, gradient(model, [plain_loss(retriever)]), atol=1e-6, rtol=0)
    assert ours.abs().max() > 1e-3


def test_the_schedule_worked_by_hand():
    settings = make_context(
        *make_pair(), train={"warmup_steps": 2, "decay_share": 0.5}
    ).config.train
    shares = [schedule(Step(index, 8, "queries"), settings) for index in range(8)]
    assert shares == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize("tied", [True, False])
def test_the_loop_equals_plain_adam_with_the_sid_rows_at_ten_times_the_rate(tied):
    changes = {"tie_word_embeddings": tied}
    state, _, take = start(SFT(), changes=changes, lr=1e-3, warmup_steps=0, decay_share=0)
    take(3)

    _, plain = make_pair(**changes)
    weights = dict(plain.model.named_parameters())
    moments = {name: [0, 0] for name in weights}
    for step in (1, 2, 3):
        norm = gradient(plain.model, [plain_loss(plain)]).norm()
        for name, weight in weights.items():
            clipped = weight.grad / norm.clamp(min=1)
            first = moments[name][0] = 0.9 * moments[name][0] + 0.1 * clipped
            second = moments[name][1] = 0.999 * moments[name][1] + 0.001 * clipped**2
            move = 1e-3 * first / (1 - 0.9**step) / ((second / (1 - 0.999**step)).sqrt() + 1e-8)
            if "embed_tokens" in name or "lm_head" in name:
                move[259:] *= 10
            weight.data -= move
    torch.testing.assert_close(dict(state.model.named_parameters()), weights, atol=5e-5, rtol=0)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_model_learns_to_retrieve_and_speakgr_drifts_less(architecture):
    drift = []
    for weight in (0.0, 1.0):
        teacher, retriever = make_pair(architecture)
        context = make_context(teacher, retriever, speak={"weight": weight})
        state = start_training(SpeakGR(), context)
        train(state, retriever, SIDS, [BATCH] * 60, context.config.train)
        hits = retriever.search(QUERIES, build_trie(SIDS), beams=4)
        assert [found[0][0] for found in hits] == [[row] for row in range(8)]
        drift.append(sum(record["speak_loss"] for record in state.history[-10:]))
    assert drift[1] < 0.6 * drift[0]


@pytest.mark.network
def test_compiled_layers_train_as_plain_ones_do():
    losses = []
    for compiled in (False, True):
        state, _, take = start(SpeakGR(), compile=compiled)
        take(3)
        losses.append([record["loss"] for record in state.history])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_a_gpu_begins_with_the_whole_batch_or_under_fsdp_with_what_suits_its_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (0, 48e9))
    card = torch.device("cuda")
    assert [_first_micro_batch(card, is_sharded=sharded) for sharded in (False, True)] == [None, 32]
