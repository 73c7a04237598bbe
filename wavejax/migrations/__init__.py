"""Converts what earlier releases stored to the current format, once, as it is read."""
