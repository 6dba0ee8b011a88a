"""The HTML report, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

import nli_jax
from nli_jax.cli.main import main
from nli_jax.text.labels import LABELS
from tests.support import STORED_MODEL, arbitrary, read_json_lines, write_json_lines

MARKUP = "<img src=x onerror=\"document.title='ran'\"></span><script>document.title='ran'</script> &amp; {{ 1 }}"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic", "--disable-sync"])


@pytest.fixture
def show(browser):
    def show(folder, width=1200):
        page = browser.new_page(viewport={"width": width, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "report.html").as_uri())
        assert requests == [page.url], "the page must need no other file"
        return page

    return show


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder, pairs = tmp_path_factory.mktemp("audit"), nli_jax.read_pairs("synthetic:test", limit=12)
    pairs = [(f"{pair.premise} {'w' * 90} {MARKUP}", pair.hypothesis) for pair in pairs]
    assert main(["audit", *map(str, files(folder, pairs, "default")), "--out", str(folder)]) == 0
    return folder


def files(folder, pairs, rules):
    """The flags for the pairs, and for arbitrary answers to all that the rules need."""
    rows = []

    def model(asked):
        answers = [dict(zip(LABELS, arbitrary(*pair), strict=True)) for pair in asked]
        rows.extend({"premise": p, "hypothesis": h} | answer for (p, h), answer in zip(asked, answers, strict=True))
        return answers

    nli_jax.audit(model, pairs, rules=rules)
    data = write_json_lines(folder / "<b>pairs.jsonl", ({"premise": p, "hypothesis": h} for p, h in pairs))
    return "--data", data, "--predictions", write_json_lines(folder / "saved.jsonl", rows), "--rules", rules


def test_the_rates_are_the_audits(audited, show):
    rules = json.loads((audited / "audit.json").read_text())["rules"].values()
    for counts, text in zip(rules, show(audited).locator(".rule .rate").all_inner_texts(), strict=True):
        assert (f"{counts['violations']} of {counts['body']}" if counts["body"] else "untested") in text


def test_markup_in_a_sentence_stays_text(audited, show):
    page = show(audited)
    assert page.locator("img, script").count() == 0
    assert page.title() != "ran"
    assert any(MARKUP in text for text in page.locator(".sentence").all_inner_texts())
    assert "<b>pairs.jsonl" in page.locator("dl").inner_text()


def test_cases_are_filtered_by_rule(audited, show):
    page = show(audited)

    def rules_shown():
        return {text.split(":")[0] for text in page.locator(".case:visible h3").all_inner_texts()}

    everything = rules_shown()
    assert len(everything) > 1
    for rule in everything:
        page.get_by_label(rule, exact=True).check()
        assert rules_shown() == {rule}
    page.get_by_label("every rule").check()
    assert rules_shown() == everything


@pytest.mark.parametrize("width", [320, 1400])
def test_nothing_runs_off_the_side(audited, tiny_run, show, width):
    for folder in (audited, tiny_run):
        assert show(folder, width).evaluate("document.documentElement.scrollWidth") <= width


def test_an_attack_shows_its_edits(tiny_run, tmp_path, cli, show):
    assert (
        cli(
            "attack", "--model", tiny_run, "--data", "synthetic:test", "--limit", 10, "--budget", 400, "--out", tmp_path
        ).status
        == 0
    )
    finds = read_json_lines(tmp_path / "violations.jsonl") + read_json_lines(tmp_path / "already_broken.jsonl")
    page = show(tmp_path)
    assert page.locator("ins, del").count() > 0
    for hidden, key in (("del", "sentences"), ("ins", "seed_sentences")):
        page = show(tmp_path)
        page.add_style_tag(content=f"{hidden} {{ display: none }}")
        assert set(page.locator(".sentence span").all_inner_texts()) <= {text for find in finds for text in find[key]}


def test_a_passage_is_folded_around_what_a_transformation_changed(tmp_path, cli, show):
    passage = (
        " ".join(f"Ferry number {n} left the harbour with {n + 2} cars." for n in range(100)) + f" It said {MARKUP}."
    )
    pairs = [(passage, f"Ferry number {n} is late.") for n in range(12)]
    rules = "padding: ent(P, H) <-> ent(pad(P), H)\njoining: ent(P, H) <-> ent(P, join(H, sentence(P)))"
    assert cli("audit", *files(tmp_path, pairs, rules), "--out", tmp_path).status == 0
    page = show(tmp_path)
    padded, joined = page.locator(".case").all()
    assert max(case.bounding_box()["height"] for case in (padded, joined)) < 600
    assert page.locator("img, script").count() == 0
    added = padded.locator("ins").all_text_contents()
    assert len(added) == 2 and any(
        row["premise"] == passage.join(added) for row in read_json_lines(tmp_path / "saved.jsonl")
    )
    quoted, again = joined.locator("mark").all_inner_texts()
    assert quoted == again and quoted in passage
    assert "number 50 " not in padded.inner_text()
    padded.locator("summary").first.click()
    assert "number 50 " in padded.inner_text()


def test_a_comparison_shows_its_tables_and_disagreements_as_text(tmp_path, cli, show):
    pairs = [{"premise": f"{MARKUP} {n}", "hypothesis": "w" * 90, "label": "neutral"} for n in range(30)]
    both = [*pairs, *({"premise": pair["hypothesis"], "hypothesis": pair["premise"]} for pair in pairs)]
    models = {"<i>three": {"entailment": 0, "neutral": 1, "contradiction": 0}}
    models["two"] = {"entailment": 1, "not_entailment": 0}
    command = ["compare", "--data", write_json_lines(tmp_path / "data.jsonl", pairs), "--out", tmp_path]
    for name, answer in models.items():
        command += ["--predictions", write_json_lines(tmp_path / f"{name}.jsonl", (row | answer for row in both))]
    assert cli(*command, "--rules", "R4: neu(X, Y) -> neu(Y, X)\nback: ent(X, Y) -> ent(Y, X)").status == 0
    page = show(tmp_path, 320)
    assert page.locator("img, script, i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert "-100.00" in page.get_by_role("row", name="B - A, accuracy").inner_text()
    assert [MARKUP in text for text in page.locator(".disagreement").all_inner_texts()] == [True] * 20


def test_a_case_shows_what_differs_between_its_sentences(tmp_path, cli, show):
    pair = {"premise": "An old dog runs in the park.", "hypothesis": "An old dog ran home."}
    reverse = {"premise": pair["hypothesis"], "hypothesis": pair["premise"]}
    rows = [row | {"entailment": 0, "neutral": n, "contradiction": 1 - n} for n, row in enumerate((pair, reverse))]
    files = "--predictions", write_json_lines(tmp_path / "p.jsonl", rows), "--data", tmp_path / "p.jsonl"
    assert cli("audit", *files, "--limit", 1, "--rules", "R2", "--out", tmp_path).status == 0
    page = show(tmp_path)
    assert page.locator(".aligned .EQ").first.locator("span").all_inner_texts() == ["An old dog"] * 2
    assert "in the" in page.locator(".aligned .DEL").first.inner_text()


def test_evidence_is_quoted_under_its_answer_and_stays_text(show, tmp_path):
    evidence = f"Gulls nest on the cliff {MARKUP}"
    row = {
        "premise": f"Rain fell. Ferries sail.\n\n{evidence}\n\nNobody minded.",
        "hypothesis": "Puffins nest on the cliff.",
    }
    flags = "--data", write_json_lines(tmp_path / "claims.jsonl", [row]), "--evidence", "select", "--out", tmp_path
    always_broken = "true -> ent(P, H) and not ent(P, H)"
    assert main(["audit", "--model", str(STORED_MODEL), "--rules", always_broken, *map(str, flags)]) == 0
    page = show(tmp_path)
    assert page.locator(".case blockquote").all_inner_texts() == [evidence]
    assert page.locator(".case .unaligned").inner_text() == "Not in the evidence: Puffins"
    assert page.locator("img, script").count() == 0
