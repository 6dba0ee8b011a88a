"""`nli-jax export`."""

from argparse import Namespace

from nli_jax.cli.named_model import named_stored
from nli_jax.cli.output import out_model


def main(arguments: Namespace) -> None:
    stored = named_stored(arguments)
    formats = [arguments.format] if arguments.format else stored.formats
    names = stored.file_names(formats)
    with out_model(arguments, names) as staging:
        stored.save(staging, formats)
    print(f"Wrote {', '.join(names)} to {arguments.out}.")
