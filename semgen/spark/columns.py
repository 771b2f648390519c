"""The names of the columns that pass between modules or are stored in an output table."""

from semgen.core.history_schema import EVENT as EVENT
from semgen.core.history_schema import EVENT_FEATURES, TIME

# Clicks and items
USER_ID = "user_id"
ITEM_ID = "item_id"
ITEM = "item"  # the dense index of an item: its rank by ITEM_ID
TS = TIME
TIE_ORDER = "tie_order"  # orders the clicks that have equal times; its type depends on the config
SID = "sid"
CATEGORY = "category"
AVAILABLE = "available"

# Statistics
CLICKS = "clicks"  # a count
ITEMS = "items"  # a count
POPULARITY = "popularity"
LEVEL = "level"
PREFIX = "prefix"
LOG_RATIO = "log_ratio"
S_NICHE = "s_niche"
PRIOR_MEAN = "prior_mean"
ALPHA = "alpha"
COVISITED_ITEM_IDS = "covisited_item_ids"
SIMILARITIES = "similarities"
DECAYED_CLICKS = "decayed_clicks"

# Decoding requests
HISTORY = "history"
FEATURE_PREFIX = "history_"  # followed by the name of a per-event feature
ID_ORDERED_HISTORY = "id_ordered_history"
SEEN = "seen"
SEEN_EVENTS = "seen_events"
EVENT_BITS = 32  # An element of SEEN_EVENTS has the event in these low bits, and the item above.
LAST_CLICK = "last_click"
ALPHAS = "alphas"
TARGETS = "targets"
MATCH_PREFIX = "match_"  # see `format_match_column`

# Candidate lists
POOL = "pool"
ITEM_IDS = "item_ids"
SCORES = "scores"
IS_COLD = "is_cold"
IS_VALID = "is_valid"
IS_FULL = "is_full"
AGE_DAYS = "age_days"
LAST_CLICK_AT = "last_click_at"
MATCH_VALUES = "match_values"

# Every output table
RUN_ID = "run_id"
RUN_DATE = "run_date"


def format_match_column(user_column: str) -> str:
    """Return the name of the request column with the text of `user_column` of the users table."""
    return MATCH_PREFIX + user_column.encode().hex()  # It may have dots, or differ only in case.


def list_click_columns() -> list[str]:
    """Return the columns of a usable click, with the per-event features of the history schema."""
    features = [feature.name for feature in EVENT_FEATURES]
    return list(dict.fromkeys([USER_ID, ITEM, TS, TIE_ORDER, *features]))
