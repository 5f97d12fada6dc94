"""The dashboard: static pages, and the JSON that they read."""
