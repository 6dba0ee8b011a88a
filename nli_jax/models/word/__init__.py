"""Word-level models: networks over frozen word vectors, trained here."""
