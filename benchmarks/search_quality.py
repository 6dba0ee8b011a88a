"""python -m benchmarks.search_quality: seeds broken against queries, for each strategy, with the paper's edits."""

import argparse
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import nli_jax
from nli_jax.base.formatting import table
from nli_jax.scoring.fluency import Fluency
from nli_jax.search.result import Attack
from nli_jax.text.edits import ALIGNED, KINDS

VARIANTS = {
    "random": ("random", KINDS),
    "random+aligned": ("random", (*KINDS, ALIGNED)),
    "aligned": ("random", (ALIGNED,)),
    "beam": ("beam", KINDS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--lm", help="the bound's language model (default: the model's own)")
    parser.add_argument("--judge", default="openai-community/gpt2", help="another, which no search sees")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--budget", type=int, default=10_000)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--plot", type=Path, help="a PNG file to write")
    arguments = parser.parse_args()

    model, pairs = nli_jax.load(arguments.model), nli_jax.read_pairs(arguments.data)
    lm = nli_jax.load_lm(arguments.lm) if arguments.lm else None
    options = {"lm": lm, "max_seeds": arguments.seeds, "budget": arguments.budget, "minimise": False, "preset": "paper"}
    attacks = {
        name: nli_jax.attack(model, pairs, strategy=VARIANTS[name][0], edits=VARIANTS[name][1], **options)
        for name in arguments.variants
    }
    judge, control = Fluency(nli_jax.load_lm(arguments.judge)), next(iter(attacks))
    budgets = [arguments.budget * share // 4 for share in range(1, 5)]
    rows = [["seeds broken within", *map(str, budgets), f"missed by {control}", "edits an example", "judge's ratio"]]
    for name, attack in attacks.items():
        new = len(_broken(attack).keys() - _broken(attacks[control]).keys())
        edits = statistics.mean([len(example.edits) for example in attack.finds] or [0])
        rows.append(
            [name, *map(str, _curve(attack, budgets)), str(new), f"{edits:.1f}", f"{_ratio(judge, attack):.2f}"]
        )
    print(f"{attacks[control].seeds_attacked} seeds that broke no rule\n{table(rows)}")
    if arguments.plot:
        _plot(attacks, arguments.budget, arguments.plot)


def _broken(attack: Attack) -> dict[int, int]:
    """Returns, for each seed that was broken, the number of queries after which that happened."""
    return {example.seed: example.queries for example in sorted(attack.finds, key=lambda example: -example.queries)}


def _curve(attack: Attack, budgets: Sequence[int]) -> list[int]:
    return np.searchsorted(sorted(_broken(attack).values()), budgets, "right").tolist()


def _ratio(judge: Fluency, attack: Attack) -> float:
    """The median perplexity of the edited sentences, over that of the same sentences before."""
    sides = (pair for example in attack.finds for pair in zip(example.seed_sentences, example.sentences, strict=True))
    edited = [text for old, new in sides if old != new for text in (old, new)]
    before, after = np.nanmedian(judge.perplexities(edited).reshape(-1, 2), axis=0) if edited else (1, np.nan)
    return float(after / before)


def _plot(attacks: Mapping[str, Attack], budget: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes, budgets = figure.subplots(), list(range(0, budget + 1, max(budget // 200, 1)))
    for name, attack in attacks.items():
        axes.plot(budgets, 100 * np.array(_curve(attack, budgets)) / attack.seeds_attacked, label=name)
    axes.set(xlabel="model calls, with those that check the seeds", ylabel="seeds broken (%)", ylim=(0, None))
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
