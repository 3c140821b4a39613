"""Figures, tables, comparisons and HTML pages."""
