"""Seeded arguments for bilinear_scores and memory_hops, by name and in the order of the call."""

import torch


def offsets_of(lengths):
    return torch.tensor([0, *lengths]).cumsum(0)


def placed(arguments, device, dtype):
    return {
        name: value.to(device, dtype).requires_grad_()
        if value.is_floating_point()
        else value.to(device)
        for name, value in arguments.items()
    }


def bilinear_case(device, dtype=torch.float32, lengths=(3, 0, 7, 1), widths=(5, 8)):
    torch.manual_seed(0)
    claim_width, width = widths
    arguments = {
        "claims": torch.randn(len(lengths), claim_width),
        "matrix": torch.randn(claim_width, width) / (claim_width * width) ** 0.5,
        "evidence": torch.randn(sum(lengths), width),
        "offsets": offsets_of(lengths),
    }
    return placed(arguments, device, dtype)


def hops_case(
    device,
    dtype=torch.float32,
    lengths=(3, 0, 7, 1, 2),
    pairs=((0, 2), (2, 0), (0, 1), (2, 2), (0, 3), (0, 2)),
    widths=(5, 8, 3, 4),
):
    """By default some texts are in several pairs, some in none, and one document is empty."""
    torch.manual_seed(0)
    claim_lstm, lstm, claim_cnn, cnn = widths
    claims = 1 + max((claim for claim, _ in pairs), default=0)
    arguments = {
        "claim_lstm": torch.randn(claims, claim_lstm),
        "claim_cnn": torch.randn(claims, claim_cnn),
        "passage_lstm": torch.randn(sum(lengths), lstm),
        "passage_cnn": torch.randn(sum(lengths), cnn),
        "offsets": offsets_of(lengths),
        "matrix_lstm": torch.randn(claim_lstm, lstm) / (claim_lstm * lstm) ** 0.5,
        "matrix_cnn": torch.randn(claim_cnn, cnn) / (claim_cnn * cnn) ** 0.5,
        "tfidf": torch.rand(sum(lengths[document] for _, document in pairs)),
        "claim_index": torch.tensor([claim for claim, _ in pairs], dtype=torch.long),
        "document_index": torch.tensor([document for _, document in pairs], dtype=torch.long),
    }
    return placed(arguments, device, dtype)
