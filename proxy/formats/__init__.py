"""Wire formats: each is a codec between its own JSON and the one gate."""
