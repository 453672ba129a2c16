import textwrap
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clstance.text.passages import MAX_PASSAGE_CHARS, split_passages

PARAGRAPHS = [
    "The town council met on Monday and approved a new bridge over the river, which will cost "
    "four million and take two years to build. Work starts in May.",
    "Shop owners objected.",
    "They say that the detour will keep customers away for the whole of the summer season, and "
    "have asked for a cut in their rates.",
]


def passages(text):
    return [" ".join(text[start:end].split()) for start, end in split_passages(text)]


@pytest.mark.parametrize("gap", ["\n\n", "\n", "\r\n", "\r\n\r\n", "\n \t\n\n", "\u2029"])
def test_any_line_break_separates_paragraphs(gap):
    assert passages(f"  {gap.join(PARAGRAPHS)}\n") == PARAGRAPHS


@pytest.mark.parametrize("width", [40, 72, 80, 100])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_hard_wrapped_lines_are_joined(width, newline):
    text = "\n\n".join(textwrap.fill(paragraph, width) for paragraph in PARAGRAPHS)
    assert passages(text.replace("\n", newline)) == PARAGRAPHS


def test_wrapped_paragraphs_need_no_blank_line():
    assert passages("\n".join(textwrap.fill(p, 72) for p in PARAGRAPHS)) == PARAGRAPHS


def test_short_paragraphs_of_one_length_stay_apart():
    lines = [f"Paragraph {n} says nothing new about the harbour." for n in range(10, 60)]
    assert passages("\n".join(lines)) == lines


def test_a_title_is_not_joined_to_its_paragraph():
    title = "Council approves a new bridge over the river"
    assert passages(f"{title}\n{PARAGRAPHS[0]}") == [title, PARAGRAPHS[0]]


@pytest.mark.parametrize(
    ("sentence", "end"), [("The bridge is open. ", "."), ("大桥已经通车。", "。")]
)
def test_a_long_paragraph_is_split_at_sentence_ends(sentence, end):
    pieces = passages(sentence * 200)
    assert len(pieces) > 3
    assert all(piece.endswith(end) for piece in pieces)


@given(st.lists(st.tuples(st.text(max_size=6), st.integers(1, 600)), max_size=5))
def test_passages_are_bounded_ordered_and_lose_only_white_space(runs):
    text = "".join(piece * count for piece, count in runs)
    spans = split_passages(text)
    assert all(0 < end - start <= MAX_PASSAGE_CHARS for start, end in spans)
    assert all(first[1] <= second[0] for first, second in pairwise(spans))
    assert all(text[start:end] == text[start:end].strip() for start, end in spans)
    assert "".join("".join(passages(text)).split()) == "".join(text.split())
