"""torch.compile with the Inductor backend."""
