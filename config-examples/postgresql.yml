# Replay Kafka into a PostgreSQL mirror, and keep what cannot be stored in Redis. See docs/postgresql.md.
# `replay fill` makes the first copy faster, with this same file. See docs/fill.md.
# Start as many workers with this file as you like: they share the partitions.
journal_client:
  cls: kafka
  brokers: [kafka.example.org:9092]
  group_id: example-mirror
  privileged: true # read revisions and releases with their names, and check each object's id

storage:
  cls: pipeline
  steps:
    - cls: tenacious # record a bad object and go on, unless there are too many
      error_rate_limit: {errors: 10, window_size: 1000}
    - cls: postgresql
      # Any libpq string. The password may come from PGPASSWORD or ~/.pgpass.
      db: postgresql://replay@db.example.org/swh

replayer:
  error_reporter:
    host: redis.example.org
    port: 6379
