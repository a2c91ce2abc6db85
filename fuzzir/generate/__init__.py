"""Random cases: valid by construction, aware of their values, and a pure function of the draws."""
