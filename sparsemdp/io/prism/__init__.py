"""PRISM's explicit model files."""
