# Copy the archive's files from its public bucket into a folder. See docs/contents.md.
#   replay -C contents.yml contents
# Start as many workers with this file as you like: they share the partitions.
journal_client:
  cls: kafka
  brokers: [kafka.example.org:9092]
  group_id: example-mirror-contents # not the group of the graph's workers

objstorage: # the source
  cls: http
  url: https://bucket.example.org/content/
  compression: gzip

objstorage_dst: # the destination
  cls: pathslicing
  root: /srv/objects # it must exist
  slicing: "0:2/2:4" # the file abcdef... lies in ab/cd/
  compression: gzip # as in the source, so files are stored as they come

replayer:
  error_reporter:
    host: redis.example.org
    port: 6379
