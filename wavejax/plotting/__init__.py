"""Coefficient plots, and the Matplotlib style that all plots share."""
