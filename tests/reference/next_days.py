"""The trend statistics and the next-days mixture, in plain Python and float64."""

import math
from collections import Counter
from dataclasses import dataclass

from semgen.core import trend_schema as schema
from tests.reference.search import list_children


def compute_counts(histories, cutoff):
    """Return {item: a decayed count for each half-life}. A history is [(time, item)], in order."""
    counts = {}
    for time, item in (click for history in histories for click in history if click[0] < cutoff):
        row = counts.setdefault(item, [0.0] * len(schema.HALF_LIFE_DAYS))
        for column, half_life in enumerate(schema.HALF_LIFE_DAYS):
            row[column] += 0.5 ** ((cutoff - time) / schema.MICROS_PER_DAY / half_life)
    return counts


def compute_similarities(histories, cutoff):
    """Return {item: {co-visited item: similarity}}, before the most similar are selected."""
    weights = {}
    for history in histories:
        for index, (time, item) in enumerate(history):
            for _, other in history[max(index - schema.COVISIT_DISTANCE, 0) : index]:
                if time < cutoff and other != item:
                    age_days = (cutoff - time) / schema.MICROS_PER_DAY
                    weight = 0.5 ** (age_days / schema.COVISIT_HALF_LIFE_DAYS)
                    weights.setdefault(item, Counter())[other] += weight
                    weights.setdefault(other, Counter())[item] += weight
    mean = sum(row.total() for row in weights.values()) / max(len(weights), 1)
    degree = {item: row.total() + schema.DEGREE_SMOOTHING * mean for item, row in weights.items()}
    return {
        item: {other: row[other] / math.sqrt(degree[item] * degree[other]) for other in row}
        for item, row in weights.items()
    }


@dataclass
class Mixture:
    """One user's P(item) = gate · P_trie(item) + pointer[item]."""

    gate: float
    shares: list  # the forecast, by item
    pointer: dict  # by item

    def split_mass(self, trie_mass, preferences, items_by_code):
        """Return {code: (log M, trie mass)} for the children of a state with `trie_mass`."""
        weights = {
            code: math.exp(preferences[code]) * sum(self.shares[item] for item in items)
            for code, items in items_by_code.items()
        }
        children = {}
        for code, items in items_by_code.items():
            mass = trie_mass * weights[code] / sum(weights.values())
            children[code] = math.log(mass + sum(self.pointer.get(i, 0) for i in items)), mass
        return children

    def build_logits_function(self, problem, preferences):
        """Return the PCP reference's `logits`, from the network's `preferences(prefix)`."""

        def split_prefix(prefix):
            trie_mass = split_prefix(prefix[:-1])[prefix[-1]][1] if prefix else self.gate
            items_by_code = {
                child[-1]: [
                    item
                    for item, sid in enumerate(problem.sids)
                    if problem.available[item] and sid[: len(child)] == child
                ]
                for child in list_children(problem, prefix)
            }
            return self.split_mass(trie_mass, preferences(prefix), items_by_code)

        return lambda prefix: {code: z for code, (z, _) in split_prefix(prefix).items()}
