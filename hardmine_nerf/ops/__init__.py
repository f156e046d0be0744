"""The operations of a training step, once in plain torch and once for each fast backend."""
