"""What frameworks have and the IR has not, built from the IR's operators for any importer.

Each function takes a `ModelBuilder` and names of values. It keeps an operator whole where the IR
has it, and raises `UnsupportedError` where it needs a fixed size and meets a symbolic one.
"""
