"""The HTTP proxy: wire formats and the relay."""
