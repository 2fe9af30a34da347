# For `replay contents`. A folder of the sample stands in for the archive's bucket.
objstorage:
  cls: pathslicing
  root: /sample/files/objects
  compression: none

# The RPC server reads the same volume, so swh-postgres.yml must name the same layout.
objstorage_dst:
  cls: pathslicing
  root: /srv/objects
  slicing: "0:2/2:4"
  compression: gzip

journal_client:
  cls: kafka
  brokers: [kafka:9092]
  prefix: swh.journal.objects
  group_id: replay-contents

replayer:
  error_reporter: {host: redis, port: 6379, db: 0}
  http: 0.0.0.0:9100
