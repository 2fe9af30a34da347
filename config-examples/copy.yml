# Copy an archive from PostgreSQL to Cassandra, with no Kafka. See docs/copying.md.
journal_client:
  cls: storage
  storage:
    cls: postgresql
    db: postgresql://reader@standby.example.org/swh
  privileged: true # keep people's names, and check each object's id
  share: 1/1 # give each of 16 processes one of 1/16 to 16/16, and a checkpoint of its own
  checkpoint: copy.json

storage:
  cls: pipeline
  steps:
    - cls: tenacious
    - cls: cassandra
      hosts: [cassandra.example.org]
      keyspace: swh

replayer:
  error_reporter:
    host: redis.example.org
