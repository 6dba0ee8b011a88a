"""Saved predictions with a known number of faults, on pairs that are all contradictions."""

from nli_jax.text.labels import LABELS
from tests.support import write_json_lines

PAIRS = 200


def write_data(path, label="contradiction", pairs=PAIRS):
    return write_json_lines(path, ({"premise": f"p{n}", "hypothesis": f"h{n}", "label": label} for n in range(pairs)))


def answer(premise, hypothesis, wrong=0, broken=0):
    """The last `wrong` pairs are called neutral both ways, and the reverses of the first `broken` are."""
    number = int(premise[1:])
    if premise == hypothesis:
        return "entailment"
    return "neutral" if number >= PAIRS - wrong or (premise[0] == "h" and number < broken) else "contradiction"


def write_predictions(path, **faults):
    pairs = [(f"{a}{n}", f"{b}{n}") for n in range(PAIRS) for a in "ph" for b in "ph"]
    rows = (
        {"premise": p, "hypothesis": h} | {label: int(label == answer(p, h, **faults)) for label in LABELS}
        for p, h in pairs
    )
    return write_json_lines(path, rows)
