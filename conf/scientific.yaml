# Amazon Reviews 2023 Industrial and Scientific, 5-core (McAuley Lab), with SIDs from clicks alone.
# The data is not part of this project: `semgen load amazon` builds the two tables from its files.
# Evaluate it with --split leave-one-out.
clicks:
  source: scientific/clicks.parquet # user_id, item_id, ts
items:
  source: scientific/items.parquet # item_id
output: ./warehouse
tokenize: {vectors: clicks}
train: {objective: next_click, max_minutes: 30} # The times give only an order.
pools:
  main: {decoder: pcp}
  diverse: {decoder: regen}
