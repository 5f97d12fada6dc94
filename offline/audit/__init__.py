"""The study's data: sampling sentences from models, scoring them, and keeping each run in a folder."""
