"""Engines carry out plans of step attempts. Only they accept a step."""
