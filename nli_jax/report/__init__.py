"""Results as text and as HTML pages, for people to read."""
