"""How a coordinator reaches its clients."""
