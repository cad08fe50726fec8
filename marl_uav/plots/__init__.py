"""Figures, drawn from tables and without a display."""
