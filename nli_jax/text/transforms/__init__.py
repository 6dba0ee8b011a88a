"""Transformations of English text, which rules can call. Each gives no output where it might be wrong."""
