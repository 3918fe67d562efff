"""Code that all benchmarks share: discovery, data sets, timing and result files."""
