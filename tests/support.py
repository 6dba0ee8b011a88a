"""Stand-in models, and plain versions of the arithmetic to compare the fast ones with."""

import json
import math
import os
import subprocess
import sys
import zlib
from pathlib import Path

import jax
import numpy as np
from hypothesis import strategies as st

from nli_jax.logic.rules import Atom, Rule, RuleSet
from nli_jax.models.word.classifier import WordClassifier, embedding_table
from nli_jax.scoring.scorer import Scorer
from nli_jax.text.labels import LABELS
from nli_jax.text.vocabulary import Vocabulary, count_tokens

ROOT = Path(__file__).parents[1]
TINY_CONFIG = ROOT / "tests" / "tiny_config.py"


class FunctionScorer(Scorer):
    """Answers with `function(premise, hypothesis)`, and records what it was asked."""

    def __init__(self, function, labels=LABELS):
        self.function, self.labels, self.asked = function, labels, []

    def score_distinct(self, pairs):
        self.asked += pairs
        return np.array([self.function(*pair) for pair in pairs])


def arbitrary(premise, hypothesis):
    """Fixed probabilities for each pair, with no logic to them."""
    return np.random.default_rng(zlib.crc32(f"{premise}|{hypothesis}".encode())).dirichlet([0.7] * 3)


def certain(label):
    return np.array([0.98 if name == label else 0.01 for name in LABELS])


def random_model(texts, architecture="dam", size=16, dropout=0.2):
    rng = np.random.default_rng(0)
    vocabulary = Vocabulary(sorted(count_tokens(texts)), unknown_ids=5)
    table = embedding_table(vocabulary, rng.standard_normal((len(vocabulary.words), 12), np.float32), 2.0, rng)
    classifier = WordClassifier(vocabulary, architecture, size, dropout)
    return classifier.with_params(classifier.init(jax.random.key(0), table))


def _answers(rule, sentences, function):
    substitution = dict(zip(rule.variables, sentences, strict=False))
    for atom in (*rule.body, rule.head):
        yield atom, dict(zip(LABELS, function(substitution[atom.premise], substitution[atom.hypothesis]), strict=True))


def plain_loss(rule, sentences, function, tnorm="godel"):
    *body, head = (
        1 - p[atom.label] if atom.negated else p[atom.label] for atom, p in _answers(rule, sentences, function)
    )
    if tnorm == "product":
        return max(0, math.log(math.prod(body) / head))
    return max(0, (min(body, default=1) if tnorm == "godel" else max(0, sum(body) - len(body) + 1)) - head)


def plain_verdict(rule, sentences, function):
    """Whether the body holds, and whether the rule is violated."""
    *body, head = ((max(p, key=p.get) == atom.label) != atom.negated for atom, p in _answers(rule, sentences, function))
    return all(body), all(body) and not head


_variables = st.sampled_from("WXYZ")
_atoms = st.builds(Atom, st.sampled_from(LABELS), _variables, _variables, st.booleans())
rule_sets = st.lists(st.tuples(st.lists(_atoms, max_size=3), _atoms, st.floats(0, 3)), min_size=1, max_size=4).map(
    lambda parts: RuleSet(tuple(Rule(f"r{i}", tuple(body), head, w) for i, (body, head, w) in enumerate(parts)))
)


def python(*arguments, **environment):
    """Runs Python in a new process, and returns its stdout."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | environment, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
