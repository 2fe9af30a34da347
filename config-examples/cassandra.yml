# Fill a Cassandra mirror from Kafka, with failures recorded in Redis. See docs/cassandra.md.
journal_client:
  cls: kafka
  brokers: [kafka.example.org:9092]
  group_id: example-mirror      # workers with one group share the partitions
  privileged: true              # read revisions and releases with their names, and check ids

storage:
  cls: pipeline
  steps:
    - cls: tenacious            # record a bad object and go on
    - cls: cassandra
      hosts: [cassandra1.example.org, cassandra2.example.org]
      keyspace: swh             # made by `swh storage cassandra init`
      consistency_level: LOCAL_QUORUM
      auth_provider:
        cls: cassandra.auth.PlainTextAuthProvider
        username: replayer
        password: example-password

replayer:
  error_reporter:
    host: redis.example.org
  cassandra:
    local_datacenter: datacenter1
    tls:
      ca_file: /etc/ssl/example-ca.pem
