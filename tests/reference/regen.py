"""ReGen for one user, in plain Python and float64. Every legality query scans the catalog."""

import math
from dataclasses import dataclass, field, replace

MASK = -1


@dataclass(frozen=True)
class State:
    codes: tuple
    score: float
    items: tuple  # the available items that match `codes`
    logits: list = field(default_factory=list)  # this round's, by position and code
    pending_positions: tuple = ()
    trie_mass: float = 1.0  # under a next-days `mixture`


class RegenReference:
    """Runs the search. `logits(codes)` is indexed by position and code.

    `history` is the backbone's input, already truncated to its `history_length`.
    """

    def __init__(self, problem, logits, settings, history, alpha=0.0, seen=(), mixture=None):
        self.problem, self.logits, self.settings = problem, logits, settings
        self.history, self.mixture = history, mixture
        self.depth, self.width = len(problem.sids[0]), max(settings.beam, settings.k)
        available = tuple(
            item for item, is_available in enumerate(problem.available) if is_available
        )
        self.eligible_items = {
            item for item in available if problem.eligible[item] and item not in seen
        }
        self.calibration = {
            item: self._compute_calibration(problem.sids[item], alpha) for item in available
        }
        self.min_margin = math.inf  # the smallest margin of any comparison that affects the list
        self.fixed_position_sets = set()  # of states that had two or more legal codes
        self.pruning_steps = []  # (round, the candidates best first)
        states = [
            State((MASK,) * self.depth, 0.0, available, trie_mass=mixture.gate if mixture else 1)
        ]
        for round_number in range(1, settings.rounds + 1):
            states = [self._plan_round(state, round_number == settings.rounds) for state in states]
            while any(state.pending_positions for state in states):
                children = [child for state in states for child in self._expand_state(state)]
                self.pruning_steps.append((round_number, self._sort_states(children)))
                states = self._prune_states(children, self.width)
        self.leaves = {state.codes: state.score for state in states}
        scored = {
            item: state.score
            for state in states
            for item in state.items
            if item in self.eligible_items
        }
        self.scored_items = select_greedy_coverage(
            problem, scored, settings.coverage_weight, settings.k
        )

    def _compute_calibration(self, sid, alpha):
        prefixes = [sid[: length + 1] for length in range(self.depth)]
        boost = sum(self.problem.boost.get(prefix, 0) for prefix in prefixes)
        return boost - alpha * sum(self.problem.log_ratio.get(prefix, 0) for prefix in prefixes)

    def _compute_control(self, position, code):
        if position >= self.settings.controlled_levels or not self.history:
            return 0
        count = sum(self.problem.sids[item][position] == code for item in self.history)
        return -self.settings.strength * count / len(self.history)

    def _score_codes(self, state, position):
        """Return {legal code at `position`: (log-probability, matching items, trie mass)}."""
        items_by_code = {}
        for item in state.items:
            items_by_code.setdefault(self.problem.sids[item][position], []).append(item)
        logits = state.logits[position]
        if self.mixture:
            split = self.mixture.split_mass(state.trie_mass, logits, items_by_code)
        else:
            split = {code: (logits[code], 1) for code in items_by_code}
        z = {
            code: split[code][0]
            + self._compute_control(position, code)
            + sum(self.calibration[item] for item in items) / len(items)
            for code, items in items_by_code.items()
        }
        max_z = max(z.values())
        log_sum = math.log(sum(math.exp(value - max_z) for value in z.values()))
        return {
            code: (z[code] - max_z - log_sum, tuple(items_by_code[code]), split[code][1])
            for code in items_by_code
        }

    def _plan_round(self, state, is_last_round):
        masked = [position for position in range(self.depth) if state.codes[position] == MASK]
        if not masked:
            return state
        state = replace(state, logits=self.logits(state.codes))
        scored_codes = {position: self._score_codes(state, position) for position in masked}
        confidence = {
            position: math.exp(max(log_prob for log_prob, *_ in scored_codes[position].values()))
            for position in masked
        }
        order = sorted(masked, key=lambda position: (-confidence[position], position))
        threshold = 0 if is_last_round else self.settings.threshold
        chosen = [
            position
            for position in order
            if position == order[0] or confidence[position] >= threshold
        ]

        branching = [position for position in order if len(scored_codes[position]) > 1]
        if branching:
            self.fixed_position_sets.add(frozenset(range(self.depth)) - set(masked))
        for position in branching:
            bounds = [threshold, *(confidence[other] for other in masked if other != position)]
            self._record_margin(min(abs(confidence[position] - bound) for bound in bounds))
        return replace(state, pending_positions=tuple(chosen))

    def _expand_state(self, state):
        if not state.pending_positions:
            return [state]
        position, children = state.pending_positions[0], []
        for code, (log_prob, items, trie_mass) in self._score_codes(state, position).items():
            if self.eligible_items.intersection(items):
                codes = (*state.codes[:position], code, *state.codes[position + 1 :])
                score = state.score + log_prob
                children.append(
                    State(codes, score, items, state.logits, state.pending_positions[1:], trie_mass)
                )
        return self._prune_states(children, max(100, self.width))

    def _sort_states(self, states):
        return sorted(
            states,
            key=lambda state: (-state.score, min(self.problem.sids[item] for item in state.items)),
        )

    def _prune_states(self, states, count):
        states = self._sort_states(states)
        if len(states) > count:
            self._record_margin(states[count - 1].score - states[count].score)
        return states[:count]

    def _record_margin(self, margin):
        self.min_margin = min(self.min_margin, margin)


def select_greedy_coverage(problem, scores, weight, k):
    """Return `k` pairs (item, score plus `weight` if its category is new) from `scores`."""
    categories = problem.categories or [-1] * len(problem.sids)
    remaining, covered, selected = dict(scores), {-1}, []
    while remaining and len(selected) < k:
        value = {
            item: remaining[item] + weight * (categories[item] not in covered) for item in remaining
        }
        item = min(remaining, key=lambda item: (-value[item], -scores[item], problem.rank[item]))
        selected.append((item, value[item]))
        covered.add(categories[item])
        del remaining[item]
    return selected
