"""Long checks, run manually as `python -m tests.stress.NAME`. The test suite runs a few cases of each."""
