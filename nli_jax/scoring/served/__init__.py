"""Models behind a URL: the server, the two protocols that it may speak, and the cache of its replies."""
