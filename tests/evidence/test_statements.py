import pytest
from hypothesis import given
from hypothesis import strategies as st

from nli_jax.evidence.statements import statements

FACT = "Tolls ended in 2005."


def claims(answer):
    return [claim for _, claim in statements(answer) if claim]


@pytest.mark.parametrize(
    "answer",
    [
        "Sure! Tolls ended in 2005. I hope this helps!",
        "Sure, tolls ended in 2005.",
        "## Tolls\n\n**Key facts**\n\n- Tolls *ended* in `2005`.",
        "Here is a summary in 50 words:\n\n1) Tolls ended in 2005 [1][2].",
        "Here's what I found: tolls ended in 2005.[^1]",
        "Based on the provided passages, tolls ended in 2005 (Passages 1 and 2).",
        "Passage 2 states that tolls ended in 2005. (Source: city.pdf)",
        "Tolls ended in 2005, as mentioned in passage 3.\nLet me know if you have more questions.",
        "The passages do not say who paid, but tolls ended in 2005.",
        "I’m sorry, I couldn’t find the price. Tolls [ended](https://a.example/x_(y).) in 2005. Anything else?",
        "> • Tolls ended\r\n> in 2005【4:0†source】.",
        "    Tolls ended in 2005.",
        "Tolls ended in 2005.\n---",
        "# Tolls ended in 2005:",
        "```text\nTolls ended in 2005.\n```",
        "> " * 120 + "\n\nTo sum up: Tolls ended in 2005.",
    ],
)
def test_formatting_and_courtesies_are_no_part_of_a_claim(answer):
    assert claims(answer) == [FACT]


@pytest.mark.parametrize(
    "answer",
    [
        "The tunnel is closed on Sundays for these reasons:",
        "The bridge, which opened in 1999, has the following features:",
        "Here are the reasons why it closed in 1999:",
        "No trains run on Sundays.",
        "Sure Start centres closed.",
        "The document was signed by Lee.",
        "Okafor et al. [2019] found a cure.",
        "1932.",
        "42.",
        "I cannot swim, said Lee.",
    ],
)
def test_what_only_looks_like_formatting_is_checked(answer):
    assert claims(answer) == [answer.replace(":", ".")]


def test_a_row_of_a_table_names_its_columns_and_deep_nesting_hides_nothing():
    assert claims("| Plan | Price |\n|---|---|\n| **A** | $5 |\n| B | |") == ["Plan: A, Price: $5", "Plan: B"]
    assert FACT in claims("> " * 120 + FACT)[0]


def test_offsets_count_the_characters_as_they_were_written():
    answer = "\n 🙂 Sure!\r\n\r\n1. R&amp;D **rose. Costs** fell [1].\r\n2. 2 trams run."
    found = [answer[slice(*span)] for span, _ in statements(answer)]
    assert found == ["🙂 Sure!", "R&amp;D **rose.", "Costs** fell [1].", "2 trams run."]


PIECES = [*"*_`[]()#>|-\\&!:\n\r\t\0\x1e\ue000", "\n\n", "1. ", "Sure", " It rains. ", "[1]", "&amp;", "|-|\n", "```"]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_spans_in_order_and_within_it(answer):
    spans = [span for span, _ in statements(answer)]
    assert spans == sorted(spans) and all(0 <= start < end <= len(answer) for start, end in spans)
