"""Each job's settings. Its flags, keywords, config keys, stored settings and reference page are all made from them.

Nothing here imports JAX or NumPy, so that `--help` answers at once.
"""
