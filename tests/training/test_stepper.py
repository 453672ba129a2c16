import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from clstance.folder import read_model
from clstance.token_budget import within_tokens
from clstance_ext import reference
from clstance_training.stepper import rate_share
from tests.training.gradients import CASES, flat_gradient, gradient, stepper_and_batch
from tests.training.small import KINDS, ROOT


def assert_close(found, expected):
    assert expected.norm() > 0
    assert (found - expected).norm() < 1e-4 * expected.norm()


def test_the_rate_rises_and_then_falls():
    assert [rate_share(step, 6, 1 / 3, True) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert [rate_share(step, 2, 0, False) for step in range(2)] == [1, 1]


def test_the_stance_loss_is_the_paper_s_equation_4(recipe, english, spanish):
    stepper, batch = stepper_and_batch(recipe("memnet", contrastive_weight=0.7), (english, spanish))
    model = stepper.objective.eval().model
    vectors, classes = model.represent(batch.features), torch.from_numpy(batch.gold.argmax(1))
    by_language = map(F.cross_entropy, model.classify(vectors).chunk(2), classes.chunk(2))
    alignment = reference.alignment_loss(*vectors.chunk(2), *classes.chunk(2), normalize=True)
    expected = 0.3 * sum(by_language) / 2 + 0.7 * alignment
    torch.testing.assert_close(stepper.backward(batch, 0, 1)["total"], expected)


def test_the_network_gets_the_discriminator_s_gradient_reversed(recipe, english, spanish):
    stepper, batch = stepper_and_batch(recipe("memnet", regime="adversarial"), (english, spanish))
    vectors = torch.randn(8, stepper.objective.model.width, requires_grad=True)
    loss = stepper.objective.losses(vectors, batch, progress=1)["adversarial"]
    logits = stepper.objective.discriminator(vectors)[:, 0]
    plain = F.binary_cross_entropy_with_logits(logits, torch.tensor([1.0] * 4 + [0.0] * 4))
    torch.testing.assert_close(loss, plain)
    assert_close(torch.autograd.grad(loss, vectors)[0], -torch.autograd.grad(plain, vectors)[0])


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("memnet", {"paired": True}),
        ("memnet", {"margin": 0.001}),
        ("memnet", {"normalize": False}),
        ("framing", {"hard_negatives": False}),
        ("framing", {"positives": "views"}),
        ("framing", {"contrastive_temperature": 0.5}),
    ],
)
def test_each_loss_setting_reaches_the_gradient(tiny_encoder, sets_of, kind, change):
    plain, changed = (
        gradient(kind, tiny_encoder, sets_of(kind), batch_size=24, **c) for c in ({}, change)
    )
    assert (plain - changed).norm() > 1e-3 * plain.norm()


@pytest.mark.parametrize("kind", KINDS)
def test_chunks_give_the_whole_batch_s_gradient(tiny_encoder, sets_of, kind):
    whole, chunked = (gradient(kind, tiny_encoder, sets_of(kind), tokens) for tokens in (0, 150))
    assert_close(chunked, whole)


@pytest.mark.parametrize("kind", KINDS)
def test_the_second_pass_repeats_the_first_one_s_dropout(recipe, sets_of, kind):
    stepper, batch = stepper_and_batch(recipe(kind, chunk_tokens=150), sets_of(kind))
    objective = stepper.objective.train()
    stepper.backward(batch, 0, 1)
    cached = flat_gradient(stepper)
    stepper.optimizer.zero_grad()
    parts = []
    for index, rows in enumerate(within_tokens(batch.features, 150)):
        stepper._seed(0, index)
        parts.append(objective.model.represent(rows))
    objective.losses(torch.cat(parts), batch, 0)["total"].backward()
    assert len(parts) > 1
    assert_close(cached, flat_gradient(stepper))


def test_two_processes_train_as_one(tiny_encoder, sets_of, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *local, "-m", "tests.training.gradients", tiny_encoder, tmp_path]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=180)
    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(2))
    for kind, tokens in CASES:
        assert_close(first[kind, tokens], gradient(kind, tiny_encoder, sets_of(kind)))
    for name, written in read_model(tmp_path / "model").learnt_state().items():
        assert torch.equal(written, second["weights"][name])
