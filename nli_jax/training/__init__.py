"""Training: the objective, the batches, the step, the loop, and the phases of a run.

Start with `loop.py`, which is Algorithm 1 of Minervini & Riedel 2018, and with `losses.py`, which is its objective.
`recipes.py` assembles those from a config.
"""
