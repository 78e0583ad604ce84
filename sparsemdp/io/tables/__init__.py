"""Transition tables in delimited files and DataFrames."""
