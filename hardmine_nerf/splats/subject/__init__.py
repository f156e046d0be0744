"""What refining does differently for a subject alone."""
