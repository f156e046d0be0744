"""A textured triangle mesh of a field. `making.py` names the steps in their order."""
