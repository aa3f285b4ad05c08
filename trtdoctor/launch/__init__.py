"""From an engine and a target to the files that start its server. Nothing is started here."""
