"""Presents the lists of a few users or seed items."""

from collections.abc import Sequence

from semgen.core.seeds import ITEM_SEED, USER_SEED
from semgen.evaluate.illustrations import SampleUser
from semgen.evaluate.report.page import ItemList, Section

# By seed: the titles of a sample and of its history.
_TITLES = {
    USER_SEED: ("Sample user", "Clicked before, latest first"),
    ITEM_SEED: ("Sample item", "Seed item"),
}


def build_sample_section(users: Sequence[SampleUser]) -> Section:
    """Present the clicks and the lists of `users`; all but the first of each seed collapsed."""
    subsections = [
        Section(
            f"{title} {index + 1}",
            list_rows=[
                [
                    ItemList(history_title, user.history),
                    ItemList("Clicked next (held out)", user.targets),
                ],
                [
                    ItemList(name, sample.titles, sample.hit_indices)
                    for name, sample in user.lists.items()
                ],
            ],
            is_collapsed=index > 0,
        )
        for seed, (title, history_title) in _TITLES.items()
        for index, user in enumerate(user for user in users if user.seed == seed)
    ]
    text = "The first items of each list, for users picked at random. ✓ marks one clicked next."
    return Section("Sample lists", text, subsections=subsections)
