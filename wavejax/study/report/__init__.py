"""A study's report: its text, tables, CSV records and plots."""
