"""The shipped models themselves. The first run downloads their encoders."""

import pytest

import clstance
from clstance.folder import BUILT_IN_FOLDER
from clstance_training.builtin.behaviour import framing_rates, stance_rates

# The rest hold less surely, as the cards report.
ALWAYS = ("last paragraph", "Capitals", "Arabic-Indic", "another subject")


@pytest.fixture(scope="module")
def stance():
    return clstance.load("stance")


@pytest.mark.parametrize(
    ("claim", "document", "expected"),
    [
        ("The bridge is open", "The bridge reopened today.", "agree"),
        ("The bridge is open", "El puente sigue cerrado, dijo el alcalde.", "disagree"),
        ("The mill has been sold", "The mill is reportedly for sale, a source said.", "discuss"),
        ("The bridge is open", "Bananas are rich in potassium.", "unrelated"),
        ("The president has resigned", "El presidente anunció hoy su dimisión.", "agree"),
    ],
)
def test_plain_pairs_get_their_stance(stance, claim, document, expected):
    assert stance.predict([(claim, document)])[0].stance == expected


def test_stance_behaves_in_eight_languages(stance):
    for name, rate in stance_rates(stance).items():
        assert rate >= (1 if any(word in name for word in ALWAYS) else 2 / 3), name


def test_the_memory_network_finds_evidence_and_other_subjects():
    rates = stance_rates(clstance.load("stance-memnet"))
    assert rates["The evidence is found in the last paragraph of 200"] == 1
    assert rates["A document on another subject is unrelated"] == 1


def test_framing_behaves_in_eight_languages():
    for name, rate in framing_rates(clstance.load("framing")).items():
        assert rate == 1, name


def test_the_built_in_models_take_at_most_25_mb():
    assert sum(path.stat().st_size for path in BUILT_IN_FOLDER.rglob("*.*")) <= 25e6


@pytest.mark.parametrize("unknown", ["\0\0", "𓀀𓀁 𓀂.", "𓁀, 𓁁𓁂!\n\n𓁃"])
def test_a_text_with_no_known_word_gets_an_error(stance, unknown):
    claim = "The bridge is open"
    *failed, mixed = stance.predict([(unknown, claim), (claim, unknown), (claim, unknown + claim)])
    assert [result.error.code for result in failed] == ["INVALID_ARGUMENT"] * 2
    assert mixed.stance == "agree"
