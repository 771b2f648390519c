"""A pool's caps and passes for one user, in plain Python."""

from collections import Counter

WIDENING_FACTOR = 4


def fits_caps(item, items, caps):
    """Return whether `item` can join `items`. A cap is (the group of each item or -1, limit)."""
    return all(
        groups[item] < 0 or Counter(groups[other] for other in items)[groups[item]] < limit
        for groups, limit in caps
    )


def select_greedily(scored_items, k, caps, categories, penalty, selected=()):
    """Extend `selected` from `scored_items`, which are best first, and sort it by score."""
    selected, remaining = list(selected), list(scored_items)
    while len(selected) < k:
        items = [item for item, _ in selected]
        covered = {-1, *(categories[item] for item in items)}
        options = [
            (item, score - penalty * (categories[item] in covered))
            for item, score in remaining
            if item not in items and fits_caps(item, items, caps)
        ]
        if not options:
            break
        selected.append(max(options, key=lambda pair: pair[1]))
    return sorted(selected, key=lambda pair: -pair[1])


def build_capped_list(search, eligible_items, width, k, caps, categories, penalty):
    """Return the list, and its number of passes.

    `search(items, width)` returns every [(item, score)] in a beam over the set `items`.
    """
    rules, selected, pass_count = (k, caps, categories, penalty), [], 0
    while len(selected) < k:
        items = [item for item, _ in selected]
        addable = {i for i in eligible_items if i not in items and fits_caps(i, items, caps)}
        if not addable and pass_count:
            break
        pass_width = width * WIDENING_FACTOR if pass_count else width
        if pass_count < 2:
            selected = select_greedily(search(eligible_items, pass_width), *rules)
        else:
            selected = select_greedily(search(addable, pass_width), *rules, selected)
        pass_count += 1
    return selected, pass_count
