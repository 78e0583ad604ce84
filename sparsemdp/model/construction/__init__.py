"""Validation and conversion of constructor input: one module per input form, and the checks that they share."""
