"""Scoring text pairs with any model: local, served or saved. The rest of the package sees only a `Scorer`."""
