"""From a failing case to a finding: reduce it, blame a pass, and name its cause."""
