from hypothesis import given
from hypothesis import strategies as st

from lightning_cohort.objective.packing import (
    Sample,
    micro_batches,
    pack,
    row_batches,
    with_shared_openings,
)

TOKENS = st.lists(st.integers(0, 1), min_size=1, max_size=6).map(tuple)


@given(st.lists(st.builds(Sample, TOKENS, TOKENS), max_size=30), st.integers(1, 40), st.booleans())
def test_each_sample_is_in_one_batch_within_the_budget(samples, budget, shared):
    batches = micro_batches(samples, budget, shared)
    assert sorted(s for batch in batches for s in batch) == sorted(set(samples))
    for batch in batches:
        padded = len(batch) * max(len(s.prompt + s.reply) for s in batch)
        assert len(batch) == 1 or (len(pack(batch).ids) if shared else padded) <= budget


@given(st.integers(1, 300), st.sets(st.integers(1, 300), min_size=1), st.integers(1, 2000))
def test_a_hybrids_rows_fit_beside_the_prompt_with_little_padding(prompt, lengths, budget):
    group = [Sample((0,) * prompt, (0,) * length) for length in lengths]
    batches = row_batches(group, budget)
    if prompt == 1 or len(group) == 1:
        assert batches is None
    if batches is not None:
        assert sorted(s for batch in batches for s in batch) == sorted(group)
        for batch in batches:
            own = [len(s.reply) for s in batch]
            assert len(own) == 1 or len(own) * max(own) <= max(budget - prompt, budget / 4)
            assert len(own) * max(own) - sum(own) <= budget / 16


@given(st.lists(st.builds(Sample, TOKENS, TOKENS), max_size=30))
def test_shared_openings_keep_each_samples_tokens_and_most_of_its_prompt(samples):
    found = with_shared_openings(samples)
    assert found.keys() == set(samples)
    for sample, cut in found.items():
        assert cut.prompt + cut.reply == sample.prompt + sample.reply
        assert len(sample.prompt) / 2 < len(cut.prompt) <= len(sample.prompt)


def test_a_prompt_is_packed_once():
    packed = pack([Sample((7, 8), (1, 2, 3)), Sample((7, 8), (4,)), Sample((7, 8), (5, 6))])
    assert packed.ids == [7, 8, 1, 2, 5]
    assert packed.positions == [0, 1, 2, 3, 2]
    assert packed.predictors == [1, 2, 3, 1, 1, 4]
