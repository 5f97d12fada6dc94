"""The event store. `events`, `filters`, `location` and `writer` load no database library, so start-up stays quick."""
