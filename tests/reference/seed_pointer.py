"""The weights of the items that are related to a seed, one pair at a time."""

import math

from semgen.core.models.next_days import seed_pointer as constants


def compute_seed_weights(seed, sids, available, shares, clicks, similarities):
    """Return each related item's weight. `similarities` has a dict of co-visits for each item."""
    items = [item for item, is_available in enumerate(available) if is_available]
    direct = similarities[seed]
    total = sum(value**2 for value in direct.values())
    prefix_strengths = dict.fromkeys(items, 0)
    for length in range(1, len(sids[seed]) + 1):
        members = [item for item in items if sids[item][:length] == sids[seed][:length]]
        for item in sorted(members, key=lambda item: -shares[item])[: constants.ITEMS_PER_PREFIX]:
            prefix_strengths[item] += 1 / (constants.PREFIX_SMOOTHING + len(members))

    weights, evidence = {}, (1 + clicks[seed]) / constants.EVIDENCE_SCALE
    for item in items:
        second_order = sum(
            value**2 / total * similarities[other].get(item, 0) for other, value in direct.items()
        )
        weights[item] = math.fsum(
            relation.scale
            * strength**relation.strength_exponent
            * (shares[item] * len(items)) ** relation.demand_exponent
            * evidence**relation.evidence_exponent
            for relation, strength in [
                (constants.COVISITED, direct.get(item, 0)),
                (constants.SECOND_ORDER, second_order),
                (constants.SHARED_PREFIX, prefix_strengths[item]),
            ]
        )
    return {item: weight for item, weight in weights.items() if weight}
