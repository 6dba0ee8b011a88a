"""Text processing on the host: sentences, parse trees, edits, tokenisers and transformations. Nothing here uses JAX."""
