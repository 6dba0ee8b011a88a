"""Audits: counting a model's violations on given data, comparing models, and gating them in CI."""
