"""Fast radiance-field training for Nerfstudio, on a CPU too."""
