"""Where the public corpora are, and how those that may be downloaded are fetched and checked."""

import hashlib
import http.client
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from clstance.errors import ClstanceError, InputError
from clstance_training.workspace import replacing

GITHUB = "https://raw.githubusercontent.com"

_MOST_BYTES = 64 << 20
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Corpus:
    about: str
    terms: str
    # For a download: `owner/repository/commit[/folder]`, and the SHA-256 of each file there.
    origin: str = ""
    files: dict[str, str] = field(default_factory=dict)
    # For any other: how to get it.
    advice: str = ""


CORPORA = {
    "fnc1": Corpus(
        "English stance pairs of the Fake News Challenge, from Craig Silverman's Emergent",
        "none stated",
        "FakeNewsChallenge/fnc-1/29d473af2d15278f0464d5e41e4cbe7eb58231f2",
        {
            "competition_test_bodies.csv": (
                "60c9eeb15b904764d2e6512eaea31c6edf148206867284a281e11c29c9919046"
            ),
            "competition_test_stances.csv": (
                "39d5c2572e61d2f65116fdd20183aeff533abaf26134078966c337e6a8ec3329"
            ),
            "train_bodies.csv": "f1960cf7aa6972a9308aedbd3b393ab773893604d7d323378b75f66112f0c27a",
            "train_stances.csv": "89d2e76db8ddb3a68d9dc7e572bc84c3cba7fb61827b3ee10925885245d7d167",
        },
    ),
    "arc": Corpus(
        "English debate posts in FNC-1's format (Hanselowski et al., COLING 2018)",
        "its repository is Apache-2.0",
        "UKPLab/coling2018_fake-news-challenge/369ce8c00e88a142db49446f5231fe7116bdf74f"
        "/data/fnc-1/corpora/ARC",
        {
            "arc_bodies.csv": "a13f62cf28248e00a7ccaba8be3c29619eac2f1185465ff83158e0fafa1235d1",
            "arc_stances_test.csv": (
                "2390dc812b55a24b850d84f9afebccd938b6d076e27295e8e50643fbfeaebf01"
            ),
            "arc_stances_train.csv": (
                "fde51ffbd30ae9f09118e48d289241a0f08f623d9c361e60e4220fe8c3c46f49"
            ),
        },
    ),
    "ans": Corpus(
        "Arabic headline pairs (Khouja, FEVER 2020)",
        "Apache-2.0",
        "latynt/ans/9c5f313ab225880b9f60f4e795e6afb4da3352c8/data/stance",
        {
            "dev.csv": "66e3f4ce64312497d05d42c3435cddd92725e1f8246c90d9bf24e648fb027591",
            "test.csv": "d47c360122ebb8da6ca52b07b2796ecfb3cf28dea00a4fbfc8f10d32c54f89cd",
            "train.csv": "48efb4136ed9ba1958664b68be011c5b5f287262c99e5ed552ac7dbee1c1ae4a",
        },
    ),
    "framenews-pt": Corpus(
        "300 Portuguese articles, each with its main frame (FrameNews-PT)",
        "none stated; use it for evaluation",
        "tceron/FrameNews-PT/efb19f70743286ab02978832f2a6f4674ff6b887/prompting/data_prompts",
        {
            "frames_recsys_test.csv": (
                "151c3f4125c04f49be2a7831e576f3842d2d0e71ed29db8ceb959e4626cfc261"
            ),
        },
    ),
    "baly2018": Corpus(
        "Arabic stance pairs with rationales and five folds (Baly et al., NAACL 2018)",
        "research only",
        advice="get it from groups.csail.mit.edu/sls/downloads/factchecking, and unpack it so that "
        "baly2018/ holds dataset/ and train_test_splits.txt",
    ),
    "semeval": Corpus(
        "News articles with frames (SemEval-2023 Task 3, subtask 2)",
        "registered users only; it may not be passed on",
        advice="register with the task's organisers, and unpack it so that semeval/ holds a folder "
        "for each language",
    ),
    "opennews": Corpus(
        "Wikinews and NTREX articles in 29 languages, with model-labelled frames and claims",
        "those of each text's source",
        advice="it has no public download; with a copy, put its .jsonl files in opennews/",
    ),
}


def downloadable(name: str) -> Corpus:
    if name not in CORPORA:
        raise InputError(f"there is no corpus {name!r}; there are {', '.join(CORPORA)}")
    if not CORPORA[name].files:
        raise InputError(f"{name} cannot be downloaded: {CORPORA[name].advice}")
    return CORPORA[name]


def download(corpus: Corpus, folder: Path, host: str = GITHUB) -> Iterator[Path]:
    """Fetches the files that `folder` lacks, and yields each once it is checked and in place."""
    for name, checksum in corpus.files.items():
        path, url = folder / name, f"{host.rstrip('/')}/{corpus.origin}/{name}"
        if path.exists():
            if hashlib.sha256(path.read_bytes()).hexdigest() != checksum:
                raise InputError(f"{path} differs from the published file; move it away first")
            continue
        content = _fetch(url)
        if hashlib.sha256(content).hexdigest() != checksum:
            raise ClstanceError(f"{url} does not match its checksum, so it was not kept")
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(content)
        yield path


def _fetch(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            return bytes(response.read(_MOST_BYTES))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise ClstanceError(f"cannot download {url}: {error}") from None
