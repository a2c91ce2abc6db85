"""From a case to its verdict: the check, the worker that runs a target, and pools of those."""
