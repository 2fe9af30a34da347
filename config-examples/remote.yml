# Replay Kafka through the archive's RPC server, with failures recorded in Redis. See docs/remote.md.
journal_client:
  cls: kafka
  brokers: [kafka.example.org:9092]
  group_id: example-mirror      # workers with one group share the partitions
  privileged: true              # read revisions and releases with their names, and check ids

storage:
  cls: pipeline
  steps:
    - cls: tenacious            # record a bad object and go on
    - cls: remote
      url: http://storage.example.org:5002/
      timeout: [10, 300]        # seconds to connect, and to wait for a reply

replayer:
  error_reporter:
    host: redis.example.org
