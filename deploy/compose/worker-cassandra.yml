storage:
  cls: pipeline
  steps:
    - cls: tenacious
    - cls: cassandra
      hosts: [cassandra]
      port: 9042
      keyspace: swh

journal_client:
  cls: kafka
  brokers: [kafka:9092]
  prefix: swh.journal.objects
  group_id: replay-cassandra
  privileged: true

replayer:
  error_reporter: {host: redis, port: 6379, db: 1}
  http: 0.0.0.0:9100
