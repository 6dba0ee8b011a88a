"""Transformers from the Hugging Face hub. A family is one file here and one entry in `families.py`."""
