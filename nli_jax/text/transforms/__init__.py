"""Transformations of English text, for the terms of rules. Each abstains where it might be wrong."""
