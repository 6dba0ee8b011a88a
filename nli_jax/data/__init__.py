"""Readers of pairs, substitution sets, logs of answers, predictions, alignments and word vectors."""
