"""Readers of `.csv` and `.tsv` tables."""
