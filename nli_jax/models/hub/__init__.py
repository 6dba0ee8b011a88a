"""Transformer cross-encoders from the Hugging Face hub. A parameter's path, joined by dots, is its name there."""
