# Globo.com's G1 news clicks (Moreira et al.). SIDs are built from the clicks.
# The data is not part of this project. Point the sources at your copy, here or with --set.
clicks:
  source: globo/clicks.parquet # user_id, item_id, ts
items:
  source: globo/items.parquet # item_id
output: ./warehouse
evaluate:
  days: 1
