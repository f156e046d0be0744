"""The web pages: their sources in the folders here, and what puts one together."""
