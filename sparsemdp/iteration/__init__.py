"""The driver that all criteria share, and the iterative methods."""
