"""Writes a case in a compiler's input language, with no compiler's workarounds."""
