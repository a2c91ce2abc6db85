"""IREE, reached through torch.export and torch-mlir."""
