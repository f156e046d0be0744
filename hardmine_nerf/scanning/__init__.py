"""The parts of `hardmine-nerf scan` that need no Nerfstudio: its folder, its schedule and its verdict."""
