import pytest
from hypothesis import given
from hypothesis import strategies as st

from nli_jax.evidence.statements import every_sentence, statements

FACT = "Tolls ended in 2005."


def claims(answer, question=""):
    return [statement.claim for statement in statements(answer, question) if statement.claim]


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
        "Hi Sarah,\n\nThanks for reaching out! I understand how frustrating this is. Tolls ended in 2005.",
        "Tolls ended in 2005. Is there anything else I can help with?\n\nKind regards,\nThe Harlow team",
        "<think>\nWas it 1999? It was 1999.\n</think>\n\n<answer>Tolls ended in 2005.</answer>",
        "It was 1999, I guess.\n</think>\nTolls ended in 2005.",
        "Great question, Sam! Good news! Tolls ended in 2005. We are sorry for the delay.",
        "There is no mention of a fee, so tolls ended in 2005.",
        "I'm not sure about fees — tolls ended in 2005.",
        "Tolls ended in 2005. The context does not mention fees, fines, or parking.",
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
        "We do not provide refunds after 30 days.",
        "We can't confirm bookings by phone.",
        "The document does not cover water damage.",
        "Let me know if you would like the $500 credit.",
        "I am happy to say that parking is free!",
        "Parking is free, right?",
        "No further steps are needed.",
        "Why not enjoy free parking?",
    ],
)
def test_what_only_looks_like_formatting_is_checked(answer):
    assert claims(answer) == [answer.replace(":", ".")]


def test_a_row_of_a_table_names_its_columns_and_deep_nesting_hides_nothing():
    assert claims("| Plan | Price |\n|---|---|\n| **A** | $5 |\n| B | |") == ["A Price: $5.", "Plan: B."]
    assert FACT in claims("> " * 120 + FACT)[0]


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Who built it?", "**Ada Lee**", ["Who built it? Ada Lee"]),
        ("Who built it?", "**Ada Lee**\n\nHope this helps!", ["Who built it? Ada Lee"]),
        ("When?", "6:30 am", ["When? 6:30 am"]),
        ("Is it open?", "Absolutely! The gate is red.", ["Is it open? Yes.", "The gate is red."]),
        ("Is it open?", "No [1], it is shut.", ["Is it open? No, it is shut."]),
        ("Is it open?", "I'm afraid not.", ["Is it open? No."]),
        ("", "The gate has a lock. It is shut.", ["The gate has a lock.", "The gate is shut."]),
        ("Is it open?", "You can't.", ["Is it open? You can't."]),
        ("Can you tell me about the gate?", "Of course! The gate is red.", ["The gate is red."]),
        ("User: I want a visa.\nUser: How much is it?", "It is $5.", ["I want a visa. How much is it? It is $5."]),
        ("", "**Team plan:**\n- $99\n\n**Solo plan:**\n- $9", ["Team plan: $99", "Solo plan: $9"]),
        ("", "## Team\nThe price is $9.\n## Summary\nAll is well.", ["Team: The price is $9.", "All is well."]),
        ("", "Costs are:\n- $9\n\nThe gate is red.", ["Costs are: $9", "The gate is red."]),
        ("", "The gate is red. It is shut.", ["The gate is red.", "The gate is shut."]),
        ("", "Lee met the mayor. He left.", ["Lee met the mayor.", "Lee met the mayor. He left."]),
        ("", "Did you know that parking is free?", ["Parking is free?"]),
        ("", "The gate is red. <think>Parking is free.</think>", None),
        ("", "I don't know the fee and parking is free.", ["Parking is free."]),
        ("", "The gate is red. Here is a free replacement.", ["The gate is red.", "Here is a free replacement"]),
        ("", "<think>Parking is free.", ["Parking is free."]),
        ("What happened in 1999?", "The passages do not say what happened in 1999.", []),
    ],
)
def test_a_claim_keeps_its_question_its_heading_and_its_antecedent(question, answer, expected):
    if expected is None:
        assert "Parking is free" in claims(answer)[-1]
    else:
        assert claims(answer, question) == expected


def test_addresses_and_code_are_kept_exactly():
    answer = "Thanks! See [the form](https://a.example/x_(y)), or write to a@b.example.\n\n```sh\nrm -r [1]\n```"
    literals = [statement.literals for statement in statements(answer)]
    assert literals == [(), ("https://a.example/x_(y)", "a@b.example"), ("rm -r [1]",)]


def test_scoring_a_long_hypothesis_leaves_out_no_sentence():
    sentences = ["Sure!", "I don't know.", "We do not provide refunds.", "Is it free?", "The passages do not say."]
    assert every_sentence(" ".join(sentences) + "\n\n**Ada Lee**") == [*sentences, "Ada Lee"]


def test_offsets_count_the_characters_as_they_were_written():
    answer = "\n 🙂 Sure!\r\n\r\n1. R&amp;D **rose. Costs** fell [1].\r\n2. 2 trams run."
    texts = [answer[slice(*statement.span)] for statement in statements(answer)]
    assert texts == ["🙂 Sure!", "R&amp;D **rose.", "Costs** fell [1].", "2 trams run."]


PIECES = [*"*_`[]()#>|-\\&!:\n\r\t\0\x1e\ue000", "\n\n", "1. ", "Sure", " It rains. ", "[1]", "&amp;", "|-|\n", "```"]
PIECES += ["Yes", "<think>", "</think>", "<table><tr><td>", "</table>", "<td>a", "a|b\n", "http://a.b", "?", "**A**"]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_gives_spans_in_order_and_within_it(answer):
    spans = [statement.span for statement in statements(answer, "Is it?")]
    assert spans == sorted(spans) and all(0 <= start < end <= len(answer) for start, end in spans)
