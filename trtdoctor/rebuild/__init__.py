"""Builds an engine again for another target or GPU: a pure planner, and the runners that carry a plan out."""
