"""Reaction-diffusion problems: their description, files and discretisation."""
