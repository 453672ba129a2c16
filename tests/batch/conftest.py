import json

import pytest

from clstance.batch import BatchJob, FileInput, Settings


@pytest.fixture
def jsonl(tmp_path):
    def write(rows, name="in.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture
def stance_job(reader_folder):
    def job(source, drop_text=False, **settings):
        source = source if hasattr(source, "records") else FileInput(source, "stance")
        return BatchJob(
            source, Settings("stance", **{"model": str(reader_folder), **settings}), drop_text
        )

    return job


@pytest.fixture
def pairs():
    def pairs(count):
        return [
            {
                "id": n,
                "claim": f"bridge {n % 7}",
                "document": f"The bridge {n}.\n\nNew tax {n % 3}.",
            }
            for n in range(count)
        ]

    return pairs
