"""Schedules: changes to a kernel's loops that keep its meaning."""
