clicks: {source: simulated_clicks.parquet}
items:
  source: simulated_items.parquet
  columns: {value: price}
output: ./tables
model:
  source: models:/tiny-t5/1
  cutoff: 2026-03-24
  history_length: 4
  tokens: [10, 18, 24, 28]
  prompt: [5, history, 1]
  separator: [8]
pools:
  main: {k: 5}
  boosted: {k: 3, gamma: 4, boosts: {price: 1}, where: "category != 'toys'"}
