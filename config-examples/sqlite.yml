# Replays the sample journal into an SQLite file, with no server at all. From the root of the checkout:
#   replay -C config-examples/sqlite.yml
storage:
  cls: sqlite
  db: sample.sqlite # created at first use

journal_client:
  cls: stream
  path: sample/journal.msgpack.zst # plain or .zst; "-" is standard input
  privileged: true # check each object's id
