"""Each corpus's layout, on invented files."""

import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from clstance.errors import ClstanceError, InputError
from clstance_training.corpora import read_examples
from clstance_training.downloads import Corpus, download, downloadable


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text), "utf-8")


def rationales(example):
    return [example.item.document[start:end] for start, end in example.evidence]


@pytest.mark.parametrize(
    ("stances", "bodies"),
    [("train_stances.csv", "train_bodies.csv"), ("arc_stances_train.csv", "arc_bodies.csv")],
)
def test_a_stances_file_finds_its_bodies(tmp_path, stances, bodies):
    rows = 'Headline,Body ID,Stance\n"Two\nlines",7,agree\n'
    write(tmp_path, {stances: rows, bodies: 'Body ID,articleBody\n7,"One.\n\nTwo."\n'})
    for data in tmp_path, tmp_path / stances:
        [example] = read_examples([data], "stance")
        assert (example.item, example.labels) == (("Two\nlines", "One.\n\nTwo."), ("agree",))
    with pytest.raises(InputError, match="has no test split"):
        read_examples([tmp_path], "stance", "test")
    write(tmp_path, {stances: rows + "Other,8,agree\n"})
    with pytest.raises(InputError, match=f"{bodies} has no Body ID 8"):
        read_examples([tmp_path], "stance")
    (tmp_path / bodies).unlink()
    with pytest.raises(InputError, match="is not beside it"):
        read_examples([tmp_path], "stance")


def test_the_arabic_corpus_gives_folds_and_rationale_lines(tmp_path):
    claim = {"claim": "ادعاء", "fact": "true", "article": ["أ\n\nبب\nججج", "د"]}
    claim |= {"stance": ["agree", "unrelated"], "rationale": ["[0, 3]", ""]}
    write(tmp_path, {"train_test_splits.txt": "Fold_4: R-1\n", "dataset/R-1.json": claim})
    first, second = read_examples([tmp_path], "stance")
    assert (rationales(first), rationales(second)) == (["أ", "ججج"], [])
    assert (first.group, first.columns["fold"], first.language) == ("R-1", "4", "ar")


def test_opennews_claims_find_their_articles(tmp_path):
    article = {"id": "a", "group": "g", "language": "it", "title": "T", "body": "Uno.\n\nDue."}
    claim = {"article_id": "a", "claim": "C", "claim_language": "en", "stance": "agree"}
    files = {"articles-dev.jsonl": article | {"frames": ["Morality"]}}
    write(tmp_path, files | {"claims-dev.jsonl": claim | {"evidence": [1]}})
    [example] = read_examples([tmp_path], "stance", "test")
    assert (rationales(example), example.group, example.columns["cross_lingual"]) == (
        ["Due."],
        "g",
        True,
    )
    [example] = read_examples([tmp_path], "framing", "dev")
    assert (example.labels, example.group) == (("Morality",), "g")


def test_ans_and_framenews_labels(tmp_path):
    header = "prompt_id,text,label,label1,primary_code,primary_code1\n"
    files = {"ans.csv": "s1,s2,stance\nfirst,second,other\n"}
    write(tmp_path, files | {"pt.csv": header + "a,Um,x,x,3,1\nb,Dois,other,other,15,15\n"})
    [example] = read_examples([tmp_path / "ans.csv"], "stance")
    assert (example.item, example.labels) == (("second", "first"), ("unrelated",))
    assert [e.labels for e in read_examples([tmp_path / "p*.csv"], "framing")] == [
        ("Morality",),
        (),
    ]


def test_a_semeval_folder_gives_the_split_of_each_role(tmp_path):
    for number, split in enumerate(["train", "dev", "test"]):
        write(
            tmp_path / "ge", {f"{split}-articles-subtask-2/article{number}.txt": f"{split}\n\nText"}
        )
        if split != "test":
            write(tmp_path / "ge", {f"{split}-labels-subtask-2.txt": f"{number}\tEconomic\n"})
    found = [read_examples([tmp_path], "framing", role)[0] for role in ("train", "dev", "test")]
    assert [(e.item.title, e.language) for e in found] == [("train", "de"), *[("dev", "de")] * 2]


def test_a_user_s_file_may_give_groups_and_rationales(tmp_path):
    header = "claim,document,stance,Group,evidence_spans\n"
    write(tmp_path, {"a.csv": header + 'C,One. Two.,agree,007,"[[5, 9]]"\nD,E,agree,,\n'})
    first, second = read_examples([tmp_path / "a.csv"], "stance")
    assert (first.group, rationales(first), second.group) == ("007", ["Two."], "")
    write(tmp_path, {"a.csv": header + "C,D,agree,,3\n"})
    with pytest.raises(InputError, match="row 2: evidence_spans is '3'"):
        read_examples([tmp_path / "a.csv"], "stance")


@pytest.fixture
def origin(tmp_path):
    write(tmp_path, {"origin/owner/repo/abc/a.csv": "published"})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "origin")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_checked_and_never_replaces_a_file(tmp_path, origin):
    def fetch(name, content):
        files = {name: hashlib.sha256(content).hexdigest()}
        return [*download(Corpus("", "", "owner/repo/abc", files), tmp_path / "data", origin)]

    with pytest.raises(ClstanceError, match="does not match its checksum"):
        fetch("a.csv", b"expected")
    with pytest.raises(ClstanceError, match=r"cannot download .*b\.csv.*404"):
        fetch("b.csv", b"")
    assert not (tmp_path / "data").exists()
    [path] = fetch("a.csv", b"published")
    assert path.read_text() == "published"
    assert fetch("a.csv", b"published") == []
    path.write_text("edited")
    with pytest.raises(InputError, match="differs from the published file"):
        fetch("a.csv", b"published")
    assert path.read_text() == "edited"


def test_a_restricted_corpus_says_where_to_get_it():
    with pytest.raises(InputError, match=r"groups\.csail\.mit\.edu"):
        downloadable("baly2018")
