# For creating the keyspace.
storage:
  cls: cassandra
  hosts: [cassandra]
  port: 9042
  keyspace: swh
  auth_provider: null
  objstorage: {cls: noop}
