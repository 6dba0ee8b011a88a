"""Choosing the parts of a long premise that bear on a claim."""
