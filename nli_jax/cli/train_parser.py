"""`nli-jax train-parser`."""

from argparse import Namespace

from nli_jax.base.folders import to_json
from nli_jax.cli.named_pairs import named_pairs
from nli_jax.cli.output import out_folder
from nli_jax.text.parser_training import PARSER_FILES
from nli_jax.training.parser_run import PARSER_RESULTS, run_parser


def main(arguments: Namespace) -> None:
    train, test = (named_pairs(arguments, source) for source in (arguments.train, arguments.test))
    with out_folder(arguments, [*PARSER_FILES, PARSER_RESULTS]) as staging:
        results = run_parser(train, test, arguments.vectors, staging, arguments.size, arguments.epochs)
    summary = (
        f"Trained on {results['train_trees']:,} trees. Bracket F1 is {results['bracket_f1']:.1%} on "
        f"{results['test_trees']:,} others from {arguments.test}. Use it with --parser {arguments.out}."
    )
    print(to_json(results) if arguments.json else summary)
