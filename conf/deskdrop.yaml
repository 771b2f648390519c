# CI&T's Deskdrop article platform. SIDs are built from the clicks.
# The data is not part of this project. Point the sources at your copy, here or with --set.
clicks:
  source: deskdrop/clicks.parquet # user_id, item_id, ts, event
items:
  source: deskdrop/items.parquet # item_id
output: ./warehouse
evaluate:
  days: 7
