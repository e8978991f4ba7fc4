"""Facts about a compiled program that the server needs before it runs a request."""
