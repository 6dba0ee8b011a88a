"""An MkDocs hook that renders the manual's `math` blocks as MathML, so that the site loads no script."""

import re
from typing import Any

from latex2mathml.converter import convert


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replaces each fenced block of LaTeX by its MathML."""
    math_block = re.compile(r"^```math\n(.*?)\n```$", re.MULTILINE | re.DOTALL)
    return math_block.sub(lambda block: f"<div>{convert(block[1], display='block')}</div>", markdown)
