"""The error bounds, computed from backups and their rounding errors. A heuristic can thus be slow but not incorrect."""
