"""The analyses of the study. Each is a pure function from a table of sentences to a result."""
