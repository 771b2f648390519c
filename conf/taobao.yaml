# Alibaba's Tianchi UserBehavior log, as it is published: gzipped CSV with no header.
# The data is not part of this project. Point the sources at your copy, here or with --set.
#
# The log has no item table. One Spark SQL statement derives it, with a SID from the category:
#
#   INSERT OVERWRITE DIRECTORY 'taobao/items' USING parquet
#   SELECT item_id, category, array(c div 64, c % 64, n div 64, n % 64) AS sid
#   FROM (SELECT _c1 AS item_id, min(_c2) AS category,
#                dense_rank() OVER (ORDER BY min(_c2)) - 1 AS c,
#                row_number() OVER (PARTITION BY min(_c2) ORDER BY _c1) - 1 AS n
#         FROM csv.`taobao/UserBehavior.csv.gz` GROUP BY _c1)
#
# The log ends on 2017-12-03, so pass --date 2017-12-04 to `train` and `run`.
clicks:
  source: taobao/UserBehavior.csv.gz
  column_names: [user_id, item_id, category, event, ts]
  where: event = 'pv'
items:
  source: taobao/items
output: ./warehouse
timezone: Asia/Shanghai
