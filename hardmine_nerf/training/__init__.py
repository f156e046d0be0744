"""The one training step, the loop around it, its schedule and its losses."""
