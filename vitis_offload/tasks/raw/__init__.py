"""Outputs with no known meaning. The other tasks add to this one."""
