"""What every CPU kernel is built on: the compiler's settings, vectors, threads and buffers."""
