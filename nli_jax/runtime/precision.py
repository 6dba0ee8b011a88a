"""The one policy on the precision of matrix products."""

FLOAT32, BFLOAT16, INT8, AUTO = "float32", "bfloat16", "int8", "auto"


def for_training(asked: str, gains: bool) -> str:
    return FLOAT32
