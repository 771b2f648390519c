# A large shop on a cluster. The Spark settings, including GPUs, are in spark-cluster.conf.
clicks:
  source: shop.events
  where: event = 'click'
  date_column: event_date # the partition column, so that only the lookback is scanned
items:
  source: shop.items
output: {schema: recommendations} # or a URI, such as s3a://bucket/semgen
timezone: Europe/Berlin
lookback_days: 90
retention_days: 30 # `semgen maintain` expires older dates
pools:
  main: {k: 100, refresh_days: 3} # users with no new click keep their list for up to 3 days
  trial: {gamma: 4, users: "pmod(xxhash64(user_id), 100) < 5", optional: true}
mlflow:
  tracking_uri: https://mlflow.example.com
  model_cache: /var/lib/semgen/models # on the driver; used while MLflow is unavailable
