import csv
import json
from pathlib import Path

import pytest

from clstance.errors import InputError
from clstance.labels import FRAMES, STANCES
from clstance.records import ReadOptions, read_records

EXAMPLES = Path(__file__).parents[2] / "examples"
LAW = "Legality_Constitutionality_and_jurisprudence"


def labels_in(path, task, **options):
    return [r.labels for r in read_records(path, task, ReadOptions(**options), labelled=True)]


@pytest.fixture
def labels(tmp_path):
    def labels(task, *cells, header=("label",), **options):
        with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8") as file:
            rows = ([cell] if isinstance(cell, str) else cell for cell in cells)
            csv.writer(file).writerows(
                [["headline", "text", *header], *(["h", "t", *r] for r in rows)]
            )
        return labels_in(tmp_path / "a.csv", task, **options)

    return labels


def test_spellings_of_a_stance_are_one_label(labels):
    assert set(labels("stance", "Agree", " agree ", "AGREE", "agree.", "ａｇｒｅｅ")) == {
        ("agree",)
    }


def test_users_own_labels_keep_their_first_spelling(labels):
    assert set(labels("stance", "Très pour", "très_pour", "tre\u0300s pour")) == {("Très pour",)}


def test_numbers_are_refused_until_the_user_says_what_they_mean(labels):
    with pytest.raises(InputError, match=r"row 3: the label 1 is a number.*--label 1="):
        labels("stance", "0", "1", labels={"0": "disagree"})
    meanings = {"0": "Disagree", "-1": "other"}
    assert labels("stance", "0.0", "-1", labels=meanings) == [("disagree",), ("other",)]


def test_a_likely_typing_slip_does_not_become_a_class(labels):
    with pytest.raises(InputError, match="both 'agree' and 'agre'"):
        labels("stance", "agre", "agree")
    assert labels("stance", "agre", "agree", labels={"agre": "agree"}) == [("agree",)] * 2
    assert labels("stance", "related", "unrelated", labels={"related": "related"})[0] == (
        "related",
    )


def test_a_bad_row_stops_a_labelled_reading(labels, tmp_path):
    with pytest.raises(InputError, match="row 3: the stance is empty"):
        labels("stance", "agree", " ")
    with pytest.raises(InputError, match=r"no stance column.*--column stance=NAME"):
        labels("stance", "agree", header=["verdict"])
    (tmp_path / "a.jsonl").write_text('{"claim": "", "document": "b", "stance": "agree"}')
    with pytest.raises(InputError, match="row 1: the claim is empty"):
        labels_in(tmp_path / "a.jsonl", "stance")


@pytest.mark.parametrize(
    "cell",
    [
        f"Public_opinion,{LAW}",
        f"public opinion; {LAW};",
        "Public opinion, Legality, Constitutionality & Jurisprudence",
        f"Public_opinion | {LAW} | PUBLIC OPINION",
        "public sentiment, legality, constitutionality, jurisdiction",
        json.dumps(["Public_opinion", LAW]),
        repr(["Public_opinion", LAW]),
        f"['Public_opinion'\n '{LAW}']",
        f"[Public_opinion, {LAW}]",
    ],
)
def test_ways_of_listing_frames(labels, cell):
    assert labels("framing", cell, "", "[]") == [("Public_opinion", LAW), (), ()]


def test_one_column_for_each_frame(labels):
    rows = ["1", "0"], ["", "TRUE"], ["0.0", "0"]
    found = labels("framing", *rows, header=["economic", "Public opinion"])
    assert found == [("Economic",), ("Public_opinion",), ()]
    assert labels("framing", ["1", "1"], header="AB", columns={"frames": "A,B"}) == [("A", "B")]
    with pytest.raises(InputError, match="'Economic' must hold 0 or 1, not '2'"):
        labels("framing", ["2"], header=["Economic"])


def test_an_unknown_column_among_the_frames_is_not_dropped(labels):
    header = ["Economic", "Ethics", "Public Sentiment"]
    with pytest.raises(InputError, match="'Ethics' stands among"):
        labels("framing", ["0", "1", "1"], header=header)
    found = labels("framing", ["0", "1", "1"], header=header, labels={"ethics": "morality"})
    assert found == [("Morality", "Public_opinion")]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "articles").mkdir()
    for name in "a.txt", "007.txt":
        (tmp_path / "articles" / name).write_text("Title\n\nBody")
    return tmp_path / "articles"


@pytest.mark.parametrize(
    "content",
    [
        'file,frames\na.txt,"Economic,Morality"\n007.txt,\n',
        "File name;Economic;Morality\na;1;1\n007;0;0\n",
        "a\tEconomic,Morality\r\n007\t\r\n",
        'a.txt,"Economic, Morality"\n007.txt,\n',
        '{"id": "a", "frames": ["Economic", "Morality"]}\n{"id": "007", "frames": []}\n',
    ],
)
def test_labels_in_a_second_file(folder, content):
    path = folder / "labels.txt"
    path.write_text(content)
    assert labels_in(folder, "framing", label_file=path) == [(), ("Economic", "Morality")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tEconomic\n", "no labels for the id '007'"),
        ("a\t\n007\t\nb\tEconomic\n", "row 3: no record has the id 'b'"),
        ("a\t\n007\t\na\tEconomic\n", "row 3: the id 'a' already has other labels"),
    ],
)
def test_each_id_needs_one_match(folder, content, message):
    (path := folder.with_name("labels.tsv")).write_text(content)
    with pytest.raises(InputError, match=message):
        labels_in(folder, "framing", label_file=path)


def test_the_semeval_layout(tmp_path):
    texts = b"Title\n\nBody\n", b"\xef\xbb\xbfTitle\r\n\r\nBody", b"\nTitle\n\nBody", b"Title\nBody"
    for language, split in ("en", "train"), ("ge", "train"), ("en", "dev"):
        folder = tmp_path / "data" / language / f"{split}-articles-subtask-2"
        folder.mkdir(parents=True)
        for number, text in enumerate(texts):
            (folder / f"article{number}.txt").write_bytes(text)
        lines = "0\tPolitical,Morality\n1\t\n2\tEconomic\n3\tEconomic\n"
        folder.with_name(f"{split}-labels-subtask-2.txt").write_text(lines)
    for root in tmp_path, tmp_path / "data":
        records = list(read_records(root, "framing", ReadOptions(split="train"), labelled=True))
        assert [record.item for record in records] == [
            ("Title", "Body", code) for code in ("en", "de") for _ in texts
        ]
        assert [(r.id, r.labels) for r in records[:2]] == [
            ("0", ("Political", "Morality")),
            ("1", ()),
        ]
    assert len(labels_in(tmp_path / "data/ge", "framing")) == 4
    assert len(labels_in(tmp_path / "data/en/dev-articles-subtask-2", "framing")) == 4
    with pytest.raises(InputError, match="dev, train: choose one with --split"):
        labels_in(tmp_path / "data", "framing")


def test_the_examples_have_every_label():
    for name in "stance-en.jsonl", "stance-es.csv":
        assert set(labels_in(EXAMPLES / name, "stance")) == {(stance,) for stance in STANCES}
    assert set().union(*labels_in(EXAMPLES / "framing.jsonl", "framing")) == set(FRAMES)
