"""Imports a torch module or an exported program. Only `load` and `archive` work without torch."""
