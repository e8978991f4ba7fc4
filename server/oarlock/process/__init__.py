"""The life of a server: start, maintenance and shutdown, in one process or in supervised workers."""
