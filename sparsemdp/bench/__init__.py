"""Benchmark solvers on the same models, each run in a separate process, and verify every result."""
