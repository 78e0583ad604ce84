"""Memory, threads, subprocesses and the limits of a call."""
