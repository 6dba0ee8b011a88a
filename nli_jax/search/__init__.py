"""The search for adversarial examples: fluent edits of sentences on which a model violates a rule.

A *seed* is a pair of sentences that a search starts from. A *move* is one change to it, and a *candidate* is a seed
with some moves applied. `reranking.py` has the paper's Algorithm 2, and `beam.py` has the default search of `attack`.
"""
