"""Data sets as tensors, the DataModules that load them, and the pairs drawn from them."""
