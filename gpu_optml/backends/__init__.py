"""Engines, which hold the state and carry out plans."""
