"""A generated still life, so that the demo and the tests need no download."""
