"""A file as people save it gives the records of a clean one, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import json
import subprocess
import sys
from unittest.mock import patch

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clstance.errors import InputError
from clstance.items import Article, Pair
from clstance.records import ReadOptions, read_records, read_rows

HEADER = ["id", "claim", "document"]
ROWS = [["007", "NA", 'One; "two",\nthree'], ["b", "null", "النص é"], ["c", "007", "x\ty"]]
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EXPECTED = [(id_, Pair(claim, document), None) for id_, claim, document in ROWS]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(objects):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(objects), file)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(name, content, task="stance", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_records(path, task, ReadOptions(**options)))

    return read


CLEAN, LINES = table([HEADER, *ROWS]), "".join(json.dumps(row) + "\n" for row in OBJECTS)
SAVED = {
    "clean.csv": CLEAN,
    "CAPITALS.CSV": CLEAN,
    "no-extension": CLEAN,
    "semicolons.csv": table([HEADER, *ROWS], delimiter=";"),
    "bars.csv": table([HEADER, *ROWS], delimiter="|"),
    "tabs.tsv": table([HEADER, *ROWS], delimiter="\t"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "excel-unicode.txt": table([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "old-mac.csv": table([HEADER, *ROWS], lineterminator="\r", quoting=csv.QUOTE_ALL),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "case-and-spaces.csv": table([[" ID", "Claim ", "DOCUMENT"], *ROWS]),
    "other-names.csv": table([["id", "Headline", "articleBody"], *ROWS]),
    "title.csv": 'Claims, 5" screens\n\nExported,Monday\n' + CLEAN,
    "title-like-a-column.csv": "Claims\n" + CLEAN,
    "separator-line.csv": "sep=;\n" + table([HEADER, *ROWS], delimiter=";"),
    "empty-rows.csv": table([[], HEADER, ROWS[0], [], ["", " ", ""], *ROWS[1:], [" "]]),
    "extra-columns.csv": table([[*HEADER, "text", ""], *([*row, "t", ""] for row in ROWS)]),
    "trailing-separator.csv": table([HEADER, *([*row, ""] for row in ROWS)]),
    "spaced.csv": table([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "joined.csv": table([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "lines-no-extension": LINES,
    "windows.jsonl": ("\n" + LINES).replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell.jsonl": LINES.encode("utf-16"),
    "zipped.jsonl.gz": gzip.compress(LINES.encode()),
    "list.json": json.dumps(OBJECTS),
    "indented.json": json.dumps(OBJECTS, indent=2),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in OBJECTS),
    "wrapped.json": json.dumps({"id": "export 7", "data": OBJECTS}),
    "nan.json": json.dumps([{**row, "n": float("nan"), "big": 10**30} for row in OBJECTS]),
    "pandas.json": json.dumps(
        {key: dict(enumerate(row[key] for row in OBJECTS)) for key in HEADER}
    ),
    "table.parquet": parquet(OBJECTS),
    "book.xlsx": workbook(
        Notes=[["Read me"]], Data=[["Claims"], [], *([None, *r] for r in [HEADER, *ROWS])]
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_records(read, name):
    assert [(r.id, r.item, r.error) for r in read(name, SAVED[name])] == EXPECTED


@given(
    st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_text_comes_back_from_a_table(tmp_path_factory, pairs, separator, encoding):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    rows = [[f"r{number}", *pair] for number, pair in enumerate(pairs)]
    path.write_bytes(table([HEADER, *rows], delimiter=separator).encode(encoding))
    assert [tuple(record.item) for record in read_records(path, "stance")] == pairs


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=4), st.integers(1, 40))
def test_a_json_list_may_be_cut_into_pieces_anywhere(tmp_path_factory, pairs, piece):
    path = tmp_path_factory.getbasetemp() / "any.json"
    rows = [{"claim": a, "document": b, "n": [-float("inf"), 1.5e10, None]} for a, b in pairs]
    path.write_text(json.dumps(rows))
    with patch("clstance.records.objects._PIECE", piece):
        assert [tuple(record.item) for record in read_records(path, "stance")] == pairs


def test_one_text_file_is_one_article(read):
    (record,) = read("news.txt", "Dam opens, at last\n\nIt took years.\n", "framing")
    assert (record.id, record.item) == ("news", Article("Dam opens, at last", "It took years."))


def test_a_title_that_starts_like_a_column_is_not_the_header(read):
    assert read("a.csv", "Title,Export\n\noutlet,text\nx,a\n", "framing")[0].item.body == "a"


def test_a_cell_past_the_csv_modules_limit_is_read_whole(read):
    document = "line\n" * 40_000
    assert read("a.csv", table([HEADER, ["1", "c", document]]))[0].item.document == document


def test_one_column_has_no_separator(read):
    records = read("a.csv", 'text\none, two\ncontent; three\n"four, five"\n', "framing")
    assert [record.item.body for record in records] == ["one, two", "content; three", "four, five"]


def test_skipped_rows_are_mentioned(read, caplog):
    read("a.csv", "Our claims\n" + CLEAN)
    assert "the header is row 2" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv has no records"),
        ("a.csv", "claim,document\n", "a.csv has no records"),
        (
            "a.csv",
            "tweet,document\na,b",
            "no claim column among 'tweet', 'document'.*--column claim=",
        ),
        ("a.csv", "claim,text,content\na,b,c", "any of 'text', 'content'.*--column document="),
        ("a.csv", "claim,claim,document\na,b,c", r"any of 'claim', 'claim \(2\)'"),
        ("a.csv", "claim,document\ncafé x,b".encode("cp1252"), "caf.*--encoding cp1252"),
        ("a.csv", 'claim,document\na,b\nc,"d\ne,f\n', "a.csv, row 3: a quote.*--no-quotes"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "cannot read .*a.csv.gz"),
        ("a.json", '[{"claim": "a", "document": "b"}, {"claim"', "a.json, row 2: not JSON"),
        ("a.json", json.dumps(OBJECTS)[:-1], "row 4: not JSON: the file ends too soon"),
        ("a.json", '[{"claim": "a" "document": "b c d e"}]', "row 1: not JSON: Expecting ','"),
        ("a.jsonl", "claim,document\n", "a.jsonl, row 1: not JSON"),
        ("a.parquet", parquet(OBJECTS)[:-20], "cannot be read as Parquet"),
        ("a.xlsx", b"PK\x03\x04 cut short", "cannot be opened as a workbook"),
        ("a.xlsx", workbook(A=[HEADER, *ROWS], B=[HEADER, *ROWS]), "'A', 'B'.*--sheet"),
        ("a.pdf", b"%PDF-1.7", "is not CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_fault_of_the_file_names_its_cause_and_cure(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_options_settle_what_is_ambiguous(read):
    assert read(
        "a.csv", "Tweet,text,content\na,b,c", columns={"claim": "tweet", "document": "content"}
    )[0].item == ("a", "c")
    assert (
        read("a.csv", "claim,document\ncafé,b".encode("cp1252"), encoding="cp1252")[0].item[0]
        == "café"
    )
    assert read("a.tsv", 'claim\tdocument\n"No", he said\t"b', quotes=False)[0].item == (
        '"No", he said',
        '"b',
    )
    sheets = workbook(A=[HEADER, ROWS[0]], B=[HEADER, ROWS[1]])
    assert read("a.xlsx", sheets, sheet="B")[0].id == "b"
    with pytest.raises(InputError, match=r"--column claim=nope: .* no such column"):
        read("a.csv", CLEAN, columns={"claim": "nope"})
    with pytest.raises(InputError, match="the fields are claim, document"):
        read("a.csv", CLEAN, columns={"clam": "claim"})


def test_a_bad_row_keeps_its_place(read):
    records = read("a.csv", 'claim,document\na,b\n\na,b,c\na\n"a" b,c\ny,z\n')
    assert [record.where[-5:] for record in records] == [f"row {n}" for n in (2, 4, 5, 6, 7)]
    assert [bool(record.error) for record in records] == [False, True, True, True, False]
    assert "has 2 cells and this row has 3" in records[1].error.message
    lines = '{"claim": "a"\n[1]\n{"id": 7, "claim": ["a"]}\n{"claim": 2024, "document": NaN}\n'
    records = read("a.jsonl", lines)
    assert [bool(record.error) for record in records] == [True, True, True, False]
    assert (records[2].id, records[3].id, records[3].item) == ("7", "4", ("2024", ""))


def test_a_key_that_first_appears_late_counts(read):
    lines = '{"body": "b"}\n' * 200 + '{"body": "b", "Title": "t", "lang": "es-MX"}\n'
    assert read("a.jsonl", lines, "framing")[-1].item == Article("t", "b", "es")


def test_titles_alone_are_not_scored_while_a_body_may_be_there(read):
    with pytest.raises(InputError, match="no body column among 'title', 'story'"):
        read("a.csv", "title,story\na,b", "framing")
    assert read("a.csv", "title,story\na,b", "framing", columns={"body": ""})[0].item.title == "a"
    assert read("a.csv", "id,title\n1,a", "framing")[0].item == Article("a", "")


def test_a_workbook_is_read_as_it_looks(tmp_path):
    book = openpyxl.Workbook()
    day = datetime.date(2024, 2, 1)
    for row in [], [None, *HEADER, "day"], [None, 7, 2024, "a", day], [None, 8, None, "b"]:
        book.active.append(row)
    book.active.merge_cells("C3:C4")
    book.save(tmp_path / "a.xlsx")
    first, second = read_records(tmp_path / "a.xlsx", "stance")
    assert (first.id, first.item, first.columns["day"]) == ("7", ("2024", "a"), day)
    assert (second.item, second.where[-5:]) == (("2024", "b"), "row 4")


def test_a_folder_of_articles(tmp_path, caplog):
    (tmp_path / "post").mkdir()
    (tmp_path / "10.txt").write_bytes("\r\nTitle\r\n\r\nOne\r\nTwo\r\n".encode("utf-16"))
    (tmp_path / "2.TXT").write_text("Only a body")
    (tmp_path / "post/\udce9.txt").write_bytes(b"caf\xe9 au lait")
    (tmp_path / "photo.jpg").touch()
    (tmp_path / "._2.txt").touch()
    records = list(read_records(tmp_path, "framing"))
    assert [record.id for record in records] == ["2", "10", r"post/\xe9"]
    assert [r.item for r in records[:2]] == [
        Article("", "Only a body"),
        Article("Title", "One\nTwo"),
    ]
    assert "--encoding" in records[2].error.message
    assert records[2].columns["folder"] == "post"
    assert "not .txt" in caplog.text


def test_rows_need_no_known_names(tmp_path):
    (tmp_path / "a.csv").write_text("Body ID;Notes\n1;a, b\n")
    assert [row.checked() for row in read_rows(tmp_path / "a.csv")] == [
        {"Body ID": "1", "Notes": "a, b"}
    ]


@pytest.mark.parametrize("name", ["semicolons.csv", "zipped.jsonl.gz", "table.parquet"])
def test_standard_input_without_torch(name):
    script = (
        "import sys, clstance.batch; from clstance.records import read_records;"
        "print(*(r.id for r in read_records('-', 'stance')), 'torch' in sys.modules)"
    )
    content = SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name]
    done = subprocess.run([sys.executable, "-c", script], input=content, capture_output=True)
    assert done.stdout == b"007 b c False\n", done.stderr
