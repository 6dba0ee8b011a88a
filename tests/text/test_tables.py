import pytest

from nli_jax.text.tables import tables

CELLS = ["Basic Price: $8.", "Basic Phone: no.", "Team Price: $24.", "Team Phone: yes."]


def cells(source):
    return [cell.text for table in tables(source) for cell in table.statements]


@pytest.mark.parametrize(
    "source",
    [
        "| Plan | Price | Phone |\n|---|---|---|\n| Basic | $8 | ❌ |\n| **Team** | $24 | ✔️ |",
        "Our plans:\r\nPlan | Price | Phone\r\n:--|--:|:-:\r\nBasic | $8 | ✗\r\nTeam | $24 | ✓\r\nAsk us for more.",
        "<TABLE><tr><th>Plan<th>Price<th>Phone<tr><td>Basic<td>$8<td>✗<tr><th>Team<td><b>&#36;24</b><td>✓</TABLE>",
        "<table>\n<tr><td>Plan</td><td>Price</td><td>Phone</td></tr>\n<tr><td>Basic</td><td>$8</td><td>no</td></tr>\n"
        "<tr><td>Team</td><td>$24</td><td>yes</td></tr></table>",
    ],
)
def test_a_value_keeps_its_row_and_column_however_the_table_is_written(source):
    assert cells(source) == CELLS
    (table,) = tables(source)
    assert source[slice(*table.statements[0].span)] == "$8" and "Ask" not in source[slice(*table.span)]


def test_a_row_is_named_by_as_many_columns_as_it_takes():
    assert cells("|#|Plan|Price|\n|-|-|-|\n|1|Basic|$8|\n|2|Team|$9|") == ["1 Basic Price: $8.", "2 Team Price: $9."]
    spanned = "<table><tr><th>Plan<th>Region<th>Price<tr><td rowspan=2>Team<td>EU<td>€8<tr><td>US<td>$9</table>"
    assert cells(spanned) == ["Team EU Price: €8.", "Team US Price: $9."]


def test_two_columns_without_a_header_are_names_and_values():
    assert cells("<table><tr><td>Weight<td>2 kg<tr><td>Colour<td>red</table>") == ["Weight: 2 kg.", "Colour: red."]
