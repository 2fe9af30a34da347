# Fill a PostgreSQL mirror, and publish each new object to a journal of your own. See docs/layers.md.
journal_client:
  cls: kafka
  brokers: [upstream-kafka.example.org:9092]
  group_id: example-republisher
  privileged: true              # read revisions and releases with their names

storage:
  cls: pipeline
  steps:
    - cls: tenacious            # record a bad object and go on
    - cls: postgresql
      db: service=mirror
      journal_writer:           # acknowledged before the database is written
        cls: kafka
        brokers: [local-kafka.example.org:9092]
        prefix: example.journal.objects
        client_id: republisher
        anonymize: true         # names go only to example.journal.objects_privileged.*
        producer_config:        # passed to librdkafka
          compression.type: zstd
