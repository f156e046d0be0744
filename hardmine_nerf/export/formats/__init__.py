"""One file for each format that `hardmine-nerf export` writes."""
