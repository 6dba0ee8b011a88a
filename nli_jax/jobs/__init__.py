"""The jobs, such as `audit` and `repair`. Each is one function that both Python callers and the command use."""
