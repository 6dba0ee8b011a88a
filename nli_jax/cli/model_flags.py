"""The flags that say how to run the model that `--model` names."""

import argparse

from nli_jax.cli.flags import count, label_map, names, positive


def add_stored_options(parser: argparse.ArgumentParser, precision: str | None = None) -> None:
    """For every command that takes a model. With a default `precision`, the command takes that flag too."""
    add = parser.add_argument_group("running the model").add_argument
    add(
        "--model-labels",
        type=names,
        metavar="A,B,C",
        help="what a transformer's outputs mean, in order, if it calls them LABEL_0, LABEL_1 and so on",
    )
    if precision:
        choices = ("float32", "bfloat16", "int8", "auto")
        add("--precision", choices=choices, help=f"of matrix products; auto is the fastest here (default: {precision})")
    add("--prompt", metavar="FILE", help="for a model that writes its answer: a text with {premise} and {hypothesis}")
    add("--answers", type=label_map, metavar="A=B,...", help="its answers, as in yes=entailment,no=not_entailment")


def add_model_options(parser: argparse.ArgumentParser, precision: str = "float32") -> None:
    """For the commands that only ask a model questions, so that it may run anywhere."""
    add_stored_options(parser, precision)
    parser.add_argument(
        "--evidence",
        choices=("all", "select", "windows"),
        default="all",
        help="what the model is shown of a long premise: all (the default), the sentences that bear on the claim, "
        "or each window in turn",
    )
    add = parser.add_argument_group("models that run elsewhere").add_argument
    add("--backend", choices=("jax", "transformers"), default="jax", help="transformers runs any classifier, in torch")
    add("--api", choices=("tei", "openai"), help="what a --model URL speaks; a key is read from NLI_JAX_API_KEY")
    add("--api-model", metavar="NAME", help="which of the server's models to ask")
    add("--cache", metavar="DIR", help="keep the server's answers here, so that a rerun asks nothing twice")
    add("--concurrency", type=count, metavar="N", help="the most requests at once (default: 4)")
    add("--timeout", type=positive, metavar="SECONDS", help="for one request (default: 60)")
