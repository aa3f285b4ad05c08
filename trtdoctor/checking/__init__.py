"""Joins the layers for `inspect` and `check`: storage, facts, rules, results."""
