"""Selects the parts of a long premise that are relevant to a claim, and checks generated answers against them."""
