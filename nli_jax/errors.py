"""The errors that users are meant to read. The command prints them on one line, without a traceback.

An error or a warning names a setting as Python spells it, in backquotes: `limit`, or with a value to paste,
`label_order="entailment,neutral,contradiction"` or `overwrite=True`. The command turns that into its flag.
"""

from os import PathLike


class NliJaxError(Exception):
    """The base class of errors that the user can fix."""

    def __str__(self) -> str:
        """Escapes control characters, since a message may quote a user's file."""
        return "".join(mark if mark.isprintable() or mark == "\n" else ascii(mark)[1:-1] for mark in super().__str__())


class InputError(NliJaxError, ValueError):
    """A file, a flag or an argument is wrong. The message says which, and for a file gives the line."""

    @classmethod
    def at(cls, source: str | PathLike[str], line: int, message: str, column: int | None = None) -> "InputError":
        """Makes an error in the `file:line:column: message` form that editors link to."""
        place = f"{source}:{line}" if column is None else f"{source}:{line}:{column}"
        return cls(f"{place}: {message}")


class StorageError(NliJaxError, OSError):
    """A result could not be written, as when the disk is full. The earlier results are intact."""


class DivergenceError(NliJaxError):
    """Training met a loss or gradient that is not finite."""

    @classmethod
    def at(cls, phase: str, step: int, cause: str) -> "DivergenceError":
        return cls(
            f"training stopped at step {step} of the {phase} phase: {cause}. "
            "No checkpoint holds this step. Try a lower learning rate or λ, in a new folder"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Tells whether a device ran out of memory. XLA has no exception class for that."""
    return not isinstance(error, NliJaxError) and "RESOURCE_EXHAUSTED" in str(error)
