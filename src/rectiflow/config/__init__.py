"""The config: its files, its schema, its composition, and building parts from it."""
