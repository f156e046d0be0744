"""Reads and checks the files of a capture as people really save them. Nothing here imports Nerfstudio."""
