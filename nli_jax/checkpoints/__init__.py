"""Storing and loading models: run folders, exports, Hugging Face folders and aligner weights."""
