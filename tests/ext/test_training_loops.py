"""The module forms in other people's training loops."""

import runpy
import sys

from tests.ext.processes import ROOT, finish, start_python


def test_two_ranks_get_the_gradients_of_one_process(tmp_path):
    script, loopback = ROOT / "tests/ext/two_ranks.py", "lo0" if sys.platform == "darwin" else "lo"
    ranks = [
        start_python(
            script,
            rank,
            tmp_path / "store",
            GLOO_SOCKET_IFNAME=loopback,
            CLSTANCE_REQUIRE_KERNELS=1,
        )
        for rank in range(2)
    ]
    try:
        for rank in ranks:
            finish(rank)
    finally:
        for rank in ranks:
            rank.kill()


def test_the_trainer_example_learns(tiny_encoder):
    train = runpy.run_path(str(ROOT / "examples/trainer_with_supcon.py"))["train"]
    losses = train(str(tiny_encoder), epochs=30, learning_rate=5e-3)
    assert losses[-1] < 0.8 * losses[0]
