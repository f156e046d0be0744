"""The field, the space it lives in, and the rays that go through it."""
