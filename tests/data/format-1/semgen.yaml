clicks: {source: simulated_clicks.parquet}
items: {source: simulated_items.parquet}
output: ./tables
tokenize: {levels: 3, codebook_size: 4}
train: {max_steps: 30}
pools:
  main: {k: 5}
  diverse: {decoder: regen, k: 3}
