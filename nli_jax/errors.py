"""The errors that users are meant to read. The command prints them on one line, without a traceback.

An error or a warning names a setting as Python spells it, in backquotes: `limit`, or with a value to paste,
`label_order="entailment,neutral,contradiction"` or `overwrite=True`. The command turns that into its flag.
"""

from os import PathLike


class NliJaxError(Exception):
    """A fault that the user can mend."""

    def __str__(self) -> str:
        """A message may quote a user's file, and a terminal must not obey that."""
        return "".join(mark if mark.isprintable() or mark == "\n" else ascii(mark)[1:-1] for mark in super().__str__())


class InputError(NliJaxError, ValueError):
    """A file, flag or argument is wrong."""

    @classmethod
    def at(cls, source: str | PathLike[str], line: int, message: str, column: int | None = None) -> "InputError":
        """An error in the `file:line:column: message` form that editors link to."""
        place = f"{source}:{line}" if column is None else f"{source}:{line}:{column}"
        return cls(f"{place}: {message}")


class StorageError(NliJaxError, OSError):
    """A result could not be written, as when the disk is full. What was there before is whole."""


class DivergenceError(NliJaxError):
    """Training met a loss or gradient that is not finite."""

    @classmethod
    def at(cls, phase: str, step: int, cause: str) -> "DivergenceError":
        return cls(
            f"training stopped at step {step} of the {phase} phase: {cause}. "
            "No checkpoint holds this step. Try a lower learning rate or λ, in a new folder"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Of a device. XLA has no class for it."""
    return not isinstance(error, NliJaxError) and "RESOURCE_EXHAUSTED" in str(error)
