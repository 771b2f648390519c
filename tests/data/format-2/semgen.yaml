clicks: {source: simulated_clicks.parquet, events: {purchase: 3}}
items: {source: simulated_items.parquet}
output: ./tables
train: {objective: next_days, horizon_days: 1, max_steps: 200}
pools:
  main: {k: 5}
  diverse: {decoder: regen, k: 3, exclude_seen: [purchase]}
