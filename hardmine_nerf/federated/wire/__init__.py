"""The messages between coordinator and clients, and their sizes."""
