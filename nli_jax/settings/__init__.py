"""The settings of each job, from which its flags, keywords, config keys and reference page are all generated.

Nothing here imports JAX or NumPy, so that `--help` answers at once.
"""
