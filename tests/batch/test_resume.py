import json

import pytest

from clstance.batch import CrossInput, FileInput, TypedInput
from clstance.batch import job as job_module
from clstance.batch.workspace import open_workspace
from clstance.errors import InputError


@pytest.fixture(autouse=True)
def report_every_row(monkeypatch):
    monkeypatch.setattr(job_module, "_TICK", 0)


def interrupt(job, output, stage, after):
    def progress(now, done, expected):
        if (now, done) == (stage, after):
            raise KeyboardInterrupt

    job.progress = progress
    with pytest.raises(KeyboardInterrupt):
        job.write_files([output])


def assert_same_answers(path, other):
    def load(path):
        text = path.read_text()
        return json.loads(text if path.suffix == ".json" else f"[{','.join(text.splitlines())}]")

    for row, expected in zip(load(path), load(other), strict=True):
        assert row.keys() == expected.keys()
        assert row["id"] == expected["id"]
        assert row.get("probabilities") == pytest.approx(expected.get("probabilities"), abs=0.01)


@pytest.mark.parametrize(
    ("name", "stage", "resumed"),
    [("out.jsonl", "Scoring", 7), ("out.json", "Scoring", 7), ("out.json", "Writing", 20)],
)
def test_an_interrupted_job_resumes(stance_job, jsonl, pairs, tmp_path, name, stage, resumed):
    rows = [{**row, "stance": "gold"} for row in pairs(20)]
    rows[1]["claim"] = ""
    source, output = jsonl(rows), tmp_path / name
    output.write_text("the last good run")
    interrupt(stance_job(source), output, stage, 7)
    assert output.read_text() == "the last good run"
    (journal,) = tmp_path.glob("*-partial/*")
    with open(journal, "ab") as file:
        file.write(b'{"id": 7, "cut sho')
    again, whole = stance_job(source), stance_job(source)
    again.write_files([output])
    whole.write_files([tmp_path / f"whole-{name}"])
    assert_same_answers(output, tmp_path / f"whole-{name}")
    assert (again.tally.resumed, again.tally.errors) == (resumed, 1)
    assert again.tally.labels == whole.tally.labels
    assert not list(tmp_path.glob("*-partial"))


@pytest.mark.parametrize("change", ["input", "model", "max_evidence", "drop_text"])
def test_a_changed_job_starts_afresh(stance_job, jsonl, pairs, memnet_folder, tmp_path, change):
    source, output = jsonl(pairs(9)), tmp_path / "out.jsonl"
    interrupt(stance_job(source), output, "Scoring", 5)
    changes = {"model": str(memnet_folder), "max_evidence": 1, "drop_text": True}
    if change == "input":
        source.write_text(source.read_text().replace("bridge 1", "bridge 2"))
    job = stance_job(source, **{key: value for key, value in changes.items() if key == change})
    job.write_files([output])
    assert (job.tally.resumed, job.tally.rows) == (0, 9)


def test_a_mistyped_option_discards_no_progress(stance_job, jsonl, pairs, tmp_path):
    source, output = jsonl(pairs(9)), tmp_path / "out.csv"
    interrupt(stance_job(source), output, "Scoring", 5)
    interrupt(stance_job(source, max_evidence=1), output, "Scoring", 2)
    job = stance_job(source)
    job.write_files([output])
    assert job.tally.resumed == 5


def test_claims_against_documents_resume_within_a_document(stance_job, jsonl, pairs, tmp_path):
    claims = TypedInput([{"claim": f"bridge {n}"} for n in range(3)], "stance", ("claim",))
    documents = FileInput(jsonl(pairs(4)), "stance", texts=("document",))
    interrupt(stance_job(CrossInput(claims, documents)), tmp_path / "out.jsonl", "Scoring", 4)
    for name in "out.jsonl", "whole.jsonl":
        stance_job(CrossInput(claims, documents)).write_files([tmp_path / name])
    assert_same_answers(tmp_path / "out.jsonl", tmp_path / "whole.jsonl")


def test_an_input_that_changes_midway_gives_no_output(stance_job, jsonl, pairs, tmp_path):
    job = stance_job(jsonl(pairs(9)))
    job.progress = lambda stage, done, expected: stage == "Scoring" and jsonl(pairs(8))
    with pytest.raises(InputError, match="changed while it was being scored"):
        job.write_files([tmp_path / "out.csv"])
    assert not (tmp_path / "out.csv").exists()


def test_two_jobs_cannot_share_an_output(stance_job, jsonl, pairs, tmp_path):
    with open_workspace(tmp_path / "out.csv"), pytest.raises(InputError, match="another job"):
        stance_job(jsonl(pairs(1))).write_files([tmp_path / "out.csv"])


def test_an_article_added_midway_does_not_shift_the_answers(stance_job, tmp_path):
    (folder := tmp_path / "articles").mkdir()
    (folder / "b.txt").write_text("A bridge")
    claims = TypedInput([{"claim": "bridge"}], "stance", ("claim",))
    job = stance_job(CrossInput(claims, FileInput(folder, "stance", texts=("document",))))
    job.progress = lambda stage, done, expected: (folder / "a.txt").write_text("A tax")
    with pytest.raises(InputError, match=r"a\.txt changed"):
        job.write_files([tmp_path / "out.csv"])
