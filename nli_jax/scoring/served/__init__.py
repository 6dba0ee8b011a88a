"""Models behind a URL: an HTTP client, the two APIs that a server may speak, and the cache of its replies."""
