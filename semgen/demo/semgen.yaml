# The demo's config. Both tables are simulated.
clicks: {source: simulated_clicks.parquet}
items:
  source: simulated_items.parquet
  columns: {value: price, diversity_category: shelf}
output: ./warehouse
train: {max_steps: 100}
pools:
  main: {k: 100}
  long_tail: {k: 100, gamma: 8}
  diverse: {decoder: regen, strength: 1, coverage_weight: 2}
evaluate: {gammas: [4]}
mlflow: {experiment: semgen-simulated-demo}
