"""The run folder: write it, load it, compare it with others, report on it."""
