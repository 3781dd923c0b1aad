from hypothesis import given
from hypothesis import strategies as st

from speakgr.model.packing import pack, pad_left

SEQUENCES = st.lists(st.lists(st.integers(1, 3), min_size=2, max_size=90), min_size=1)


@given(SEQUENCES, st.booleans())
def test_each_wanted_token_sees_exactly_its_own_sequence_up_to_itself(sequences, share_rows):
    tokens = pack(sequences, [2] * len(sequences), share_rows=share_rows)
    width = tokens.ids.shape[1]
    prefixes = [sequence[:end] for sequence in sequences for end in (-1, None)]
    for wanted, prefix in zip(tokens.wanted.tolist(), prefixes, strict=True):
        row, column = divmod(wanted, width)
        seen = slice(column + 1) if tokens.mask is None else tokens.mask[row, column]
        assert tokens.ids[row, seen].tolist() == prefix
        assert tokens.positions[row, seen].tolist() == list(range(len(prefix)))


def test_a_shared_beginning_is_held_once():
    tokens = pack([[7, 8, 1, 2], [7, 8, 3], [7, 8, 3]], last=[1, 1, 1])
    assert (tokens.ids.tolist(), tokens.wanted.tolist()) == ([[7, 8, 1, 2, 3]], [3, 4, 4])


def test_a_batch_of_queries_packs_with_almost_no_padding():
    tokens = pack([[length] * length for length in range(8, 32)], [1] * 24)
    assert (tokens.ids == 0).float().mean() < 0.02


def test_left_padding():
    tokens = pad_left([[7], [4, 5, 6]])
    assert tokens.ids.tolist() == [[0, 0, 7], [4, 5, 6]]
    assert tokens.positions.tolist() == [[0, 0, 0], [0, 1, 2]]
    assert tokens.mask.tolist() == [[0, 0, 1], [1, 1, 1]]
    assert tokens.wanted.tolist() == [2, 5]
