"""The `hardmine-nerf` command."""
