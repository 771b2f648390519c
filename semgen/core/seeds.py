"""What a pool has a list for. Configs are validated against it, so this module imports no torch.

The request of an item seed is that of a user whose only click is on the item, at the cutoff.
"""

from typing import Final, Literal

Seed = Literal["user", "item"]
USER_SEED: Final = "user"
ITEM_SEED: Final = "item"

# An item's list is evaluated on the other items among this many clicks that follow one on it.
NEXT_CLICK_COUNT = 10
