"""The run folder: write it, migrate it, and build flows from it."""
