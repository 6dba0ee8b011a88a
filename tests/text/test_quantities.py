from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nli_jax.text.quantities import compare_quantities


@pytest.mark.parametrize(
    ("claimed", "stated"),
    [
        ("1250", "1,250"),
        ("$4,200,000", "$4.2 million"),
        ("$4.2m", "$4.2 million"),
        ("€30", "30 euros"),
        ("4 percent", "4%"),
        ("2 hours", "120 minutes"),
        ("1500 grams", "1.5 kg"),
        ("68 °F", "20 °C"),
        ("−20°C", "-20 °C"),
        ("two weeks", "14 days"),
        ("21:00", "9 pm"),
        ("7 March 2019", "2019-03-07"),
    ],
)
def test_an_equal_quantity_is_written_as_the_evidence_writes_it(claimed, stated):
    assert compare_quantities(f"It is {claimed} now.", f"We say {stated} here.") == (f"It is {stated} now.", [], [])


@pytest.mark.parametrize(
    ("claimed", "stated", "is_conflict"),
    [
        ("3.5%", "-3.5%", True),
        ("50 mcg", "50 mg", True),
        ("50 mcg", "50\u00a0mg", True),
        ("$35", "£35", True),
        ("-20 °F", "-20 °C", True),
        ("120 hours", "120 minutes", True),
        ("10 years", "£10", False),
        ("12,500", "1,250", False),
        ("$3.1 billion", "$3.1 million", False),
        ("2019-07-03", "2019-03-07", False),
        ("9 am", "9 pm", False),
        ("about 900", "1,250", False),
    ],
)
def test_another_value_sign_or_unit_is_missing(claimed, stated, is_conflict):
    claim, missing, conflicting = compare_quantities(f"It is {claimed} now.", f"We say {stated} here.")
    assert (claim, len(missing), len(conflicting)) == (f"It is {claimed} now.", 1, is_conflict)


@pytest.mark.parametrize(
    ("claimed", "stated"),
    [("2019", "2019-03-07"), ("March 2019", "2019-03-07"), ("about 1,200", "1,250"), ("20", "10-20"), ("5 pm", "17:0")],
)
def test_what_the_evidence_implies_is_not_missing(claimed, stated):
    assert compare_quantities(f"It is {claimed}.", f"We say {stated}.") == (f"It is {claimed}.", [], [])


@given(st.dates(date(1900, 1, 1), date(2100, 1, 1)), st.dates(date(1900, 1, 1), date(2100, 1, 1)))
def test_dates_match_when_python_finds_them_equal(first, second):
    for other in (first, second):
        assert bool(compare_quantities(f"On {first:%B %d, %Y}.", f"On {other}.").missing) == (first != other)


@given(st.lists(st.sampled_from([*"0123456789$%-.,:/ ", " may ", " May ", "am", " m", "ſix", " Ω", " nan", " dB"])))
def test_any_text_has_its_own_quantities(pieces):
    assert not compare_quantities(text := "".join(pieces), text).missing
