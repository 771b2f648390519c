# One machine. Paths are relative to this file's directory, where MLflow's SQLite file is created.
clicks:
  source: clicks.parquet # user_id, item_id, ts
items:
  source: items.parquet # item_id, category, sid
output: ./warehouse
timezone: UTC # a run date starts at midnight in this time zone
