"""A run's training, dev and test data."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random

from nli_jax.auditing.sample import AuditData
from nli_jax.data.layout import Layout
from nli_jax.data.pairs import Pair
from nli_jax.data.sets import SentenceSet, as_sets
from nli_jax.data.sources import locate, read_source
from nli_jax.errors import InputError
from nli_jax.logic.library import load_rules
from nli_jax.logic.plugins import Transforms
from nli_jax.logic.rules import RuleSet
from nli_jax.settings.run import DataConfig
from nli_jax.settings.shared import ReaderConfig
from nli_jax.text.labels import NLI, LabelSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    train: list[Pair]
    dev: list[Pair]
    test: list[Pair]
    sets: list[SentenceSet] = field(default_factory=list)
    """The training examples that are not pairs: tuples, groups and an attack's adversarial examples."""

    @classmethod
    def of(cls, train: Sequence[SentenceSet], dev: list[Pair], test: list[Pair]) -> "RunData":
        pairs = [example.first_pair() for example in train if example.is_pair]
        return cls(pairs, dev, test, [example for example in train if not example.is_pair])

    def labels(self) -> list[str | None]:
        """Returns the gold label of every example, or None where it has none."""
        return [*(pair.label for pair in self.train + self.dev + self.test), *(example.label for example in self.sets)]

    def training_texts(self) -> list[tuple[str, ...]]:
        """Returns the texts of every training example."""
        return [*(pair.texts for pair in self.train), *(example.sentences for example in self.sets)]

    def digest(self, with_dev: bool = False) -> str:
        digest = hashlib.sha256()
        for pair in self.train + self.dev if with_dev else self.train:
            digest.update(ascii((*pair.texts, pair.label, *(pair.probabilities or {}).values())).encode())
        for example in self.sets:
            digest.update(
                ascii((example.sentences, example.label, example.is_group, example.rule, example.transformed)).encode()
            )
        return digest.hexdigest()

    def digest_of_trees(self) -> str:
        """Hashes the training pairs' parse trees, which decide the edits that are made."""
        trees = [(pair.premise_parse, pair.hypothesis_parse) for pair in self.train]
        return hashlib.sha256(ascii(trees).encode()).hexdigest()

    def with_rules_of_examples(self, rules: RuleSet, transforms: Transforms) -> RuleSet:
        """Adds to `rules` each built-in rule that one of the adversarial examples violates."""
        for name in sorted({example.rule for example in self.sets if example.rule} - {rule.name for rule in rules}):
            try:
                rules = load_rules([rules, name], transforms)
            except InputError:
                raise InputError(
                    f"an adversarial example breaks the rule {name:.40}; give its text among `rules`"
                ) from None
            log.info("taking the rule %s too, as adversarial examples break it", name)
        return rules


def read_configured(config: DataConfig, name: str, label_set: LabelSet = NLI) -> list[Pair]:
    """Reads a file or a named data set, with the options of a config's `data` section."""
    return read_source(locate(name, config.root), config.limit, Layout.of(config, label_set))


def read_data(config: DataConfig, seed: int = 0, label_set: LabelSet = NLI) -> RunData:
    if not config.train or not (config.dev or config.dev_from_train):
        raise InputError("a run needs pair files: give `data.train=FILE` and `data.dev=FILE`")
    dev, test = (read_configured(config, name, label_set) if name else [] for name in (config.dev, config.test))
    data = RunData.of(as_sets(locate(config.train, config.root), config, label_set, trees=True), dev, test)
    if count := config.dev_from_train:
        if config.dev or count >= len(data.train):
            raise InputError(
                f"data.dev_from_train must be below the {len(data.train):,} training pairs, with no data.dev"
            )
        draw = Random(0)
        shuffled = sorted(data.train, key=lambda _: draw.random())
        data = replace(data, train=shuffled[count:], dev=shuffled[:count])
    if config.labels is not None:
        data = replace(data, train=_with_few_labels(data.train, config.labels, seed))
    if config.labelled_only:
        data = replace(data, train=[pair for pair in data.train if pair.label])
    if config.unlabelled:
        without_labels = ReaderConfig(**config.part(ReaderConfig))
        sets = as_sets(locate(config.unlabelled, config.root), without_labels, label_set, trees=True)
        more = RunData.of([replace(example, label=None, probabilities=None) for example in sets], [], [])
        data = replace(data, train=data.train + more.train, sets=data.sets + more.sets)
    return data


def _with_few_labels(pairs: Sequence[Pair], wanted: float, seed: int) -> list[Pair]:
    """Removes all but `wanted` labels. With one seed, a smaller sample is a subset of a larger one."""
    labelled = [number for number, pair in enumerate(pairs) if pair.label]
    if wanted > len(labelled) or (wanted > 1 and wanted % 1):
        raise InputError(f"`data.labels` must be a share, or a whole number up to the {len(labelled):,} that there are")
    Random(seed).shuffle(labelled)
    kept = set(labelled[: round(wanted * len(labelled) if wanted < 1 else wanted)])
    return [pair if n in kept else replace(pair, label=None, probabilities=None) for n, pair in enumerate(pairs)]


def split_by_premise(pairs: Sequence[Pair], size: int) -> tuple[list[Pair], list[Pair]]:
    """Splits off a fixed sample of `size` pairs, keeping each premise's pairs together except at the cut.

    The rest then shares almost no sentence with the sample, and rules of three variables have groundings in both.
    """
    pools = AuditData(as_sets(pairs)).pool_of_pair.tolist()
    places = {pool: Random(pool).random() for pool in set(pools)}
    order = sorted(range(len(pairs)), key=lambda row: places[pools[row]])
    return [pairs[row] for row in order[:size]], [pairs[row] for row in sorted(order[size:])]
