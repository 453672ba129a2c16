import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clstance_training.sampling import Sampler, draw_chances


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 9))
def test_equal_chances_give_each_example_once_an_epoch(size, batch_size, seed):
    sampler = Sampler(np.full(size, 1 / size), np.arange(size) % 3, batch_size, [seed])
    drawn = np.concatenate([sampler.batch(step) for step in range(size)])
    assert (np.bincount(drawn) == batch_size).all()


@given(st.integers(1, 12), st.integers(1, 9))
def test_drawn_is_exactly_what_the_batches_hold(steps, batch_size):
    chances = np.arange(20.0) ** 3
    sampler = Sampler(chances / chances.sum(), np.arange(20) % 2, batch_size, [0])
    held = {index for step in reversed(range(steps)) for index in sampler.batch(step)}
    assert held == set(sampler.drawn(steps))
    assert 0 not in held


def test_full_balance_puts_every_class_in_every_batch():
    classes = np.repeat([0, 1, 2, 3], [720, 180, 80, 20])
    chances = draw_chances(np.ones(1000), np.arange(1000), np.eye(4)[classes], 1, 0)
    sampler = Sampler(chances, classes, 16, [0])
    counts = np.array([np.bincount(classes[sampler.batch(s)], minlength=4) for s in range(100)])
    assert counts.min() >= 2
    assert counts.mean(0) == pytest.approx(4, abs=0.3)


def test_chances_follow_weights_groups_and_the_power():
    one_class, apart = np.ones((3, 1)), np.arange(3)
    assert draw_chances(np.array([1.0, 1, 2]), apart, one_class, 1, 0) == pytest.approx(
        [0.25, 0.25, 0.5]
    )
    assert draw_chances(np.ones(3), np.array([0, 0, 1]), one_class, 0, 1) == pytest.approx(
        [0.25, 0.25, 0.5]
    )
    halfway = draw_chances(np.ones(5), np.arange(5), np.eye(2)[[0, 0, 0, 0, 1]], 0.5, 0)
    assert halfway[4] == pytest.approx(1 / 3)
