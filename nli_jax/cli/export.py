"""`nli-jax export`."""

from argparse import Namespace

from nli_jax.checkpoints.run_folder import RunFolder
from nli_jax.cli.named_model import named_stored
from nli_jax.cli.output import check_out
from nli_jax.errors import InputError


def main(arguments: Namespace) -> None:
    if RunFolder(arguments.out).manifest.exists():
        raise InputError(f"--out {arguments.out} is a run folder; export to a folder of its own")
    stored = named_stored(arguments)
    formats = [arguments.format] if arguments.format else stored.formats
    check_out(arguments.out, stored.file_names(formats), arguments.overwrite)
    stored.save(stored.model().params, arguments.out, formats)
    print(f"Wrote {', '.join(stored.file_names(formats))} to {arguments.out}.")
