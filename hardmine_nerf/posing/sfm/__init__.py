"""Structure from motion. Only the child process imports these, as they load pycolmap."""
