import csv
import datetime
import decimal
import gzip
import json
import re
from html import unescape

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clstance
from clstance.batch import BatchJob, FileInput, Settings
from clstance.errors import InputError, LimitError
from clstance.records.writers import excel, report

TRICKY = ["=1+1", " @sum(a1)", "-2+3", "<script>alert(1)</script>", "<r><t>a & b</t></r>", "007"]


def rows_of(path):
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(header, row, strict=True)) for row in rows]
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    data = path.read_bytes()
    text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode("utf-8-sig")
    if ".json" in path.name:
        return (
            json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))
        )
    separator = "\t" if ".tsv" in path.name else ","
    return list(csv.DictReader(text.splitlines(keepends=True), delimiter=separator))


@pytest.mark.parametrize(
    "suffix", ["jsonl", "json", "jsonl.gz", "csv", "tsv.gz", "parquet", "xlsx"]
)
def test_each_format_has_the_predictors_answers_in_order(
    stance_job, jsonl, pairs, reader_folder, tmp_path, suffix
):
    rows = [{**row, "stance": "gold", "Evidence": "mine"} for row in pairs(5)]
    rows[2]["claim"] = " "
    job = stance_job(jsonl(rows))
    job.write_files([tmp_path / f"out.{suffix}"])
    found = rows_of(tmp_path / f"out.{suffix}")
    expected = clstance.load(reader_folder).predict((r["claim"], r["document"]) for r in rows)
    for given_row, row, result in zip(rows, found, expected, strict=True):
        assert {key: str(row[key]) for key in given_row} == {
            k: str(v) for k, v in given_row.items()
        }
        assert (row.get("predicted_stance") or "") == result.stance
        if not result.error:
            agree = row.get("probability_agree") or row["probabilities"]["agree"]
            assert float(agree) == pytest.approx(result.probabilities["agree"], abs=1e-6)
            assert result.evidence[0].text in str(row["predicted_evidence"])
    assert "in.jsonl, row 3: the claim is empty" in str(found[2]["error"])
    assert (job.tally.rows, job.tally.errors) == (5, 1)
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", f"out.{suffix}"}


def test_a_column_that_first_appears_late_is_kept(stance_job, jsonl, pairs, tmp_path):
    rows = pairs(700)
    rows[-1] |= {"note": "late", "stance": "gold"}
    for name, gold in ("out.jsonl", "input_stance"), ("out.csv", "stance"):
        stance_job(jsonl(rows)).write_files([tmp_path / name])
        last = rows_of(tmp_path / name)[-1]
        assert (last["note"], last[gold]) == ("late", "gold")


def test_users_text_stays_text(stance_job, jsonl, tmp_path):
    source = jsonl({"claim": text, "document": text, "=x": "-1.5"} for text in TRICKY)
    outputs = [tmp_path / f"out.{suffix}" for suffix in ("csv", "xlsx", "html")]
    stance_job(source).write_files(outputs, by="claim")
    table = rows_of(outputs[0])
    for column in "claim", "evidence":
        assert [row[column].strip() for row in table[:1] + table[2:]] == [
            "'=1+1",
            "'-2+3",
            *TRICKY[3:],
        ]
    assert (table[1]["claim"], table[0]["'=x"]) == ("' @sum(a1)", "-1.5")
    cells = openpyxl.load_workbook(outputs[1]).active["B"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in TRICKY]
    page = outputs[2].read_text("utf-8")
    assert "<script" not in page
    assert TRICKY[3] in map(unescape, re.findall("<bdi>(.*?)</bdi>", page))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ("x" * 40_000, "40,000 characters"),
        ("😀" * 20_000, "40,000"),
        ("a\x07", "U.0007"),
        ("a", "2 rows"),
    ],
    ids=["long", "long in UTF-16", "control", "rows"],
)
def test_what_excel_cannot_hold_is_refused_before_scoring(
    stance_job, jsonl, tmp_path, monkeypatch, document, message
):
    monkeypatch.setattr(excel, "MAX_ROWS", 2)
    job = stance_job(jsonl([{"claim": "a", "document": document}] * 3), model="not opened")
    with pytest.raises(LimitError, match=f"{message}.*parquet"):
        job.write_files([tmp_path / "out.xlsx"])
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_long_documents_fit_excel_without_their_text(stance_job, jsonl, tmp_path):
    source = jsonl([{"claim": "a", "document": "A bridge. " * 4000}])
    stance_job(source, drop_text=True).write_files([tmp_path / "out.xlsx"])
    (row,) = rows_of(tmp_path / "out.xlsx")
    assert "document" not in row
    assert "A bridge." in row["evidence"]


def test_parquet_keeps_its_types(stance_job, tmp_path):
    when = datetime.datetime(2024, 2, 1, tzinfo=datetime.UTC)
    row = {"id": 2**60, "claim": "a", "document": "b", "when": when, "raw": b"\xff"}
    row |= {"price": decimal.Decimal("1.10"), "nested": {"a": [1]}, "day": when.date()}
    row["fine"] = pa.scalar(1, pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({key: [value] for key, value in row.items()}), tmp_path / "in.parquet")
    outputs = [tmp_path / f"out.{suffix}" for suffix in ("parquet", "xlsx", "jsonl")]
    stance_job(tmp_path / "in.parquet").write_files(outputs)
    assert (
        pq.read_table(outputs[0]).select(list(row)).equals(pq.read_table(tmp_path / "in.parquet"))
    )
    (sheet,), (line,) = rows_of(outputs[1]), rows_of(outputs[2])
    assert (sheet["id"], sheet["day"].date()) == (str(2**60), when.date())
    assert (line["when"], line["price"], line["nested"]) == (
        "2024-02-01T00:00:00Z",
        "1.10",
        {"a": [1]},
    )


def test_mixed_json_values_reach_parquet_whole(stance_job, jsonl, tmp_path):
    pair = {"claim": "a", "document": "b"}
    rows = [
        {"id": 1, "n": 1, "mix": 1, "tags": ["a"], "big": 10**20},
        {"n": 0.5, "mix": "x", "tags": []},
    ]
    stance_job(jsonl(pair | row for row in rows)).write_files([tmp_path / "out.parquet"])
    assert pq.read_table(tmp_path / "out.parquet", columns=list(rows[0])).to_pydict() == {
        "id": [1, None],
        "n": [1, 0.5],
        "mix": ["1", "x"],
        "tags": [["a"], []],
        "big": [str(10**20), None],
    }


def test_an_output_never_replaces_an_input(stance_job, jsonl, pairs, tmp_path):
    source = jsonl(pairs(1))
    (tmp_path / "link.jsonl").symlink_to(source)
    for output, message in [
        (source, "also an input"),
        (tmp_path / "link.jsonl", "also an input"),
        (tmp_path / "out.xls", "must end in"),
        (tmp_path / "out.txt", "for frames only"),
        (tmp_path / "missing/out.csv", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            stance_job(source).write_files([output])
    assert rows_of(source) == pairs(1)


def test_frames_as_a_submission_and_a_report(framing_folder, jsonl, tmp_path):
    rows = [{"id": f"0{n}", "body": f"tax {n}", "Outlet": "AB"[n % 2]} for n in range(5)]
    outputs = [tmp_path / name for name in ("out.txt", "out.html")]
    job = BatchJob(FileInput(jsonl(rows), "framing"), Settings("framing", str(framing_folder)))
    with pytest.raises(InputError, match=r"--by paper: .* 'Outlet'"):
        job.write_files(outputs, by="paper")
    job.write_files(outputs, by="outlet")
    results = clstance.load(framing_folder).predict(("", row["body"]) for row in rows)
    lines = [f"0{n}\t{','.join(result.frames)}" for n, result in enumerate(results)]
    assert outputs[0].read_text().splitlines() == lines
    page = outputs[1].read_text("utf-8")
    for frame in results[0].probabilities:
        row = page[page.rindex(f"<bdi>{frame.replace('_', ' ')}</bdi>") :]
        shares = [sum(frame in r.frames for r in results[i::2]) / (3 - i) for i in (0, 1)]
        assert re.findall(r">(\d+%)</td>", row)[:2] == [f"{share:.0%}" for share in shares]


def test_a_large_report_counts_every_row_and_says_what_it_omits(
    stance_job, jsonl, pairs, tmp_path, monkeypatch
):
    monkeypatch.setattr(report, "CARDS", dict.fromkeys(report.CARDS, 2))
    monkeypatch.setattr(report, "_GROUPS_COUNTED", 5)
    monkeypatch.setattr(report, "_GROUPS_SHOWN", 3)
    stance_job(jsonl(pairs(40))).write_files([tmp_path / "out.html"])
    page = (tmp_path / "out.html").read_text("utf-8")
    assert re.search("[2-4] of the 40 are shown", page)
    assert sum(map(int, re.findall(r'class="tag \w+">\w+ (\d+)</span>', page))) == 40


@given(st.text(min_size=1), st.data())
def test_highlighting_changes_no_text(text, data):
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))))
    evidence = [{"start": a, "end": b} for a, b in zip(cuts[::2], cuts[1::2], strict=False)]
    pieces = report.highlight(text, evidence[::-1])
    assert "".join(part for _, part in pieces) == text
    assert [p for kind, p in pieces if kind != "plain"] == [
        text[e["start"] : e["end"]] for e in evidence
    ]
