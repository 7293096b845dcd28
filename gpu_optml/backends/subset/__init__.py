"""Compiles the small part of Python in which rules and kernel drivers are written."""
