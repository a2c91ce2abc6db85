"""Apache TVM, through native Relax."""
