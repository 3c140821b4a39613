"""Processes, signals and SLURM."""
