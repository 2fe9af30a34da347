# The password comes from PGPASSWORD.
storage:
  cls: pipeline
  steps:
    - cls: tenacious
    - cls: postgresql
      db: postgresql://postgres@postgres:5432/mirror

journal_client:
  cls: kafka
  brokers: [kafka:9092]
  prefix: swh.journal.objects
  group_id: replay-postgres
  privileged: true

replayer:
  error_reporter: {host: redis, port: 6379, db: 0}
  http: 0.0.0.0:9100
