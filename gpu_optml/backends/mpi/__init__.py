"""Slabs of one grid on several ranks."""
