"""The checks that guard publication, as pure functions of measured values, and their registry."""
