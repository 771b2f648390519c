"""The baselines that need no model: popular items, the user's own items, and co-visitation."""
