"""Turns bytes into facts about an engine. Damage is a fact too: nothing here raises for a bad file."""
