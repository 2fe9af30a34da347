# Every key of this release, for `check --offline`. Nothing here is contacted.
storage:
  cls: pipeline
  steps:
    - {cls: tenacious, retries: 3, error_rate_limit: {errors: 10, window_size: 1000}}
    - {cls: buffer, min_batch_size: {content: 1, content_bytes: 1, directory: 10}}
    - {cls: filter}
    - {cls: validate}
    - {cls: record_references}
    - {cls: retry}
    - {cls: blocking, blocking_db: host=127.0.0.1, min_pool_conns: 1, max_pool_conns: 2}
    - {cls: blocking, db: host=127.0.0.1}
    - {cls: masking, db: a, masking_db: a, min_pool_conns: 1, max_pool_conns: 2}
    - cls: postgresql
      db: host=127.0.0.1
      min_pool_conns: 1
      max_pool_conns: 4
      query_options: {content_add: {statement_timeout: 1000}}
      objstorage: {cls: noop}
      check_config: {check_write: true}
      journal_writer:
        cls: kafka
        brokers: [127.0.0.1]
        prefix: copy
        client_id: writer
        anonymize: true
        auto_flush: true
        flush_timeout: 60
        producer_config: {acks: all}
journal_client:
  cls: kafka
  brokers: [127.0.0.1]
  group_id: group
  prefix: swh.journal.objects
  privileged: true
  object_types: [origin]
  batch_size: 100
  stop_after_objects: 1000
  on_eof: restart
  auto_offset_reset: latest
  create_topics: false
  stats_cb: unused
  error_reporter: unused
  security.protocol: SASL_SSL
  consumer_settings: {sasl.mechanism: SCRAM-SHA-512, sasl.username: user, sasl.password: password}
replayer:
  expand: true
  validate: true
  concurrency: 2
  memory_limit: 64 MiB
  write_timeout: 5min
  poison_after: 600
  rate_limit: {total: 5000, origin: 500}
  http: 127.0.0.1:9100
  copies: [{}, {add_prefix: old., add_suffix: .old}]
  storm: {zookeeper: "127.0.0.1:2181", root: /storm, id: spout, missing: earliest}
  error_reporter:
    host: 127.0.0.1
    port: 6379
    db: 1
    username: user
    password: password
    socket_connect_timeout: 5
    socket_timeout: 5
    ssl: true
    ssl_ca_certs: ca.pem
    ssl_ca_path: authorities
    ssl_ca_data: text
    ssl_certfile: client.pem
    ssl_keyfile: client.key
    ssl_cert_reqs: required
    ssl_check_hostname: true
    charset: utf-8
    client_name: replay
    decode_responses: false
    encoding: utf-8
    encoding_errors: strict
    errors: strict
    health_check_interval: 0
    lib_name: name
    lib_version: 1
    max_connections: 1
    protocol: 2
    retry_on_error: []
    retry_on_timeout: true
    single_connection_client: false
    socket_keepalive: true
    socket_keepalive_options: {}
---
storage:
  cls: cassandra
  hosts: [127.0.0.1]
  port: 9042
  keyspace: swh
  consistency_level: LOCAL_QUORUM
  directory_entries_insert_algo: batch
  table_options: {}
  allow_overwrite: false
  auth_provider: {cls: cassandra.auth.PlainTextAuthProvider, username: user, password: password}
  journal_writer: {cls: stream, output_stream: copy.msgpack}
journal_client: {cls: kafka, brokers: 127.0.0.1, group_id: group, stop_on_eof: true}
replayer:
  rate_limit: 100
  error_reporter: {unix_socket_path: redis.socket}
  cassandra:
    local_datacenter: one
    max_requests: 64
    tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key, check_address: false}
---
storage:
  cls: filter
  storage:
    cls: remote
    url: http://127.0.0.1:5002/
    timeout: [5, 60]
    pool_maxsize: 10
    max_retries: 3
    enable_requests_retry: true
    pool_connections: 1
    chunk_size: 4096
    adapter_kwargs: {}
    api_exception: unused
    reraise_exceptions: []
    session_kwargs:
      auth: [user, password]
      headers: {X-Token: token}
      verify: ca.pem
      cert: [client.pem, client.key]
      proxies: {http: "http://127.0.0.1:3128"}
journal_client: {cls: stream, path: "-"}
---
storage: {cls: local, args: {db: host=127.0.0.1, journal_writer: {cls: memory, anonymize: true}}}
journal_client: {cls: stream, path: "-"}
---
storage: {cls: sqlite, db: archive.sqlite, journal_writer: {cls: inmemory}}
journal_client: {cls: stream, path: "-"}
---
storage: {cls: memory}
journal_client: {cls: stream, path: "-"}
---
storage: {cls: noop}
journal_client: {cls: stream, path: "-"}
---
mirror:
  clusters:
    a: {brokers: [127.0.0.1], registry: "http://127.0.0.1:8081", client.id: mirror}
    b: {brokers: 127.0.0.1}
    c: {brokers: 127.0.0.1}
  links:
    - source: a
      target: b
      topics: .*
      exclude: private.*
      groups: .*
      merge: false
      schemas: read-only
      subjects: .*
      topic_name_transform:
        type: rename
        rename: {remove_prefix: a, remove_suffix: b, add_prefix: c, add_suffix: d}
      group_id_transform: {type: rename, rename: {add_prefix: a}}
    - {source: a, target: c, topics: .*, topic_name_transform: {type: alias_prefix, separator: _}}
    - {source: b, target: c, topics: .*, topic_name_transform: {type: use_alias}}
    - {source: c, target: b, topics: .*, topic_name_transform: {type: none}}
