import pytest

from clstance.text.spelling import fold_spelling


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("THE BRIDGE", "the bridge"),
        ("قُتِلَ ٢٥ شَخْصًا", "قتل 25 شخصا"),
        ("أعلن الرئيـــس فى إيران", "اعلن الرئيس في ايران"),
        ("cafe\u0301", "CAFÉ"),
        ("İSTANBUL", "istanbul"),
        ("STRASSE", "Straße"),
        ("Ещё", "еще"),
        ("２０２４ “yes”", '2024 "yes"'),
    ],
)
def test_spellings_of_one_text_are_equal(first, second):
    assert fold_spelling(first) == fold_spelling(second)


def test_marks_that_change_the_meaning_stay():
    assert fold_spelling("Año schön हिंदी") == "año schön हिंदी"
