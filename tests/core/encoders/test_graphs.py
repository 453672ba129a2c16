import numpy as np
import pytest
import torch

from clstance.encoders import load_encoder
from clstance.encoders.graphs import MOST_TOKENS, Size
from clstance.text.ragged import Ragged

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_few_sizes_hold_every_batch_with_little_padding():
    counts = range(1, MOST_TOKENS + 1, 37)
    sizes = [Size.holding(Ragged(np.empty(n), np.array([0, n])), "mean").tokens for n in counts]
    assert all(n <= size <= max(n + 512, n * 1.125) for n, size in zip(counts, sizes, strict=True))
    assert len(set(sizes)) < 50


@cuda
@pytest.mark.parametrize("pooling", ["first", "mean"])
@pytest.mark.parametrize(("width", "heads"), [(64, 2), (384, 12), (768, 12), (1152, 9)])
def test_cuda_replays_match_float32_in_any_order(make_source, make_rows, pooling, width, heads):
    source = make_source("bert", width=width, heads=heads)
    exact, fast = load_encoder(source).cuda(), load_encoder(source).cuda()
    for encoder in (exact, fast):
        for linear in (m for m in encoder.modules() if isinstance(m, torch.nn.Linear)):
            linear.weight.data *= (64 / width) ** 0.5
    fast.freeze("auto")
    lengths = [[126], [5], [120] * 40, [0] * 100, [100, 3], [9, 9, 9], [120] * 39, [126] * 520]
    batches = [make_rows(source, batch) for batch in lengths]
    with torch.inference_mode():
        results = [fast(tokens, pooling) for tokens in batches]
        for tokens, actual in zip(batches, results, strict=True):
            expected = exact(tokens, pooling)
            assert ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.01


@cuda
@pytest.mark.parametrize("frozen", [False, True])
def test_cuda_passes_never_wait_for_the_device(bert_source, make_rows, frozen):
    encoder, tokens = load_encoder(bert_source).cuda().train(), make_rows(bert_source)
    if frozen:
        encoder.freeze("auto")
        encoder(tokens, "mean")
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16, enabled=not frozen):
            vectors = encoder(tokens, "mean")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert vectors.isfinite().all()
