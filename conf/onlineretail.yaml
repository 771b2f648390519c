# UCI Online Retail (Chen et al., 2012): a gift shop's invoices. SIDs are built from the titles,
# which needs the `text` extra.
# The data is not part of this project. Point the sources at your copy, here or with --set.
clicks:
  source: onlineretail/clicks.parquet # user_id, item_id, ts, event
  where: event != 'cancel'
items:
  source: onlineretail/items.parquet # item_id, text, price
  columns: {value: price}
output: ./warehouse
evaluate:
  days: 14
