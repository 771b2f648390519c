"""The definition of the trend statistics. `stats` reads it, so this module imports no torch."""

MICROS_PER_DAY = 86_400_000_000

# An item's count for half-life h is the sum of 2 ** (-age in days / h) over its clicks. Stored
# tables and models depend on these values: 30 minutes, tripled up to 410 days.
HALF_LIFE_DAYS = tuple(3**power / 48 for power in range(10))

# Two items are co-visited if they are at most COVISIT_DISTANCE clicks apart among a user's latest
# COVISIT_HISTORY_LENGTH. Each such pair adds 2 ** (-age of the later click / half-life) to the
# symmetric weight w(a, b). With d(a) = Σ w(a, ·) + DEGREE_SMOOTHING · the mean of those sums over
# the items that have a pair, the similarity is w(a, b) / sqrt(d(a) · d(b)).
COVISIT_DISTANCE = 10
COVISIT_HISTORY_LENGTH = 4000
COVISIT_HALF_LIFE_DAYS = 90
MAX_COVISIT_CLICKS = 3_000_000  # A larger log is sampled by user.
DEGREE_SMOOTHING = 0.3
COVISITS_PER_ITEM = 40  # the most similar items that are kept
