# Amazon Reviews 2014 Beauty, 5-core (McAuley Lab, UCSD), with LETTER's semantic IDs.
# The data is not part of this project. Point the sources at your copy, here or with --set.
clicks:
  source: beauty/clicks.parquet # user_id, item_id, ts
items:
  source: beauty/items.parquet # item_id, title, category, subcategory, sid
  columns: {text: title, diversity_category: subcategory}
output: ./warehouse
pools:
  main: {decoder: pcp, gamma: 8}
  diverse: {decoder: regen}
evaluate:
  days: 30
  gammas: [2, 4, 8, 16]
  strengths: [1, 2, 4, 8, 12]
  coverage_weights: [0.25, 0.5, 0.75, 1, 2]
