"""transforms.json and its relatives."""
