"""Every operation in plain torch: the specification, the test oracle and the last fallback."""
