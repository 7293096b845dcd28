"""Takes steps in the modes of a problem's linear part, beside any other engine."""
