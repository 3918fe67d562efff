"""Benchmarks of trapfold. Run `python -m benchmarks --help` in the repository root."""
