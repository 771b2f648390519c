"""The rule behind `exclude_seen: auto`. `init` reads it, so this module imports no torch."""

# Seen items are listed if, over the last horizon, the mean share of a returning user's distinct
# items that they had clicked before is at least this.
MIN_REPEAT_SHARE = 0.02
