"""A simulated merchant whose customers' truth is known, to test timing against."""
