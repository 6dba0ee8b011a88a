"""Logical rules over a model's labels: their syntax, their compilation to index arrays, and their losses.

A rule such as `con(X, Y) -> con(Y, X)` has a *body* before its arrow and a *head* after it, and each is a conjunction
of *atoms*. A *substitution set* gives a sentence to each variable, and the rule with those sentences in place is a
*grounding*. A grounding is *violated* if its body holds under the model's labels and its head does not.
"""
