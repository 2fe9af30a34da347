# Move applications to a new cluster, renaming their topics and groups. Run with `replay mirror`; see docs/mirroring.md.
mirror:
  clusters:                     # by alias; other keys go to librdkafka
    old:
      brokers: [old-kafka.example.org:9092]
    new:
      brokers: [new-kafka.example.org:9093]
      security.protocol: SASL_SSL
      sasl.mechanism: SCRAM-SHA-512
      sasl.username: mirror
      sasl.password: ${MIRROR_PASSWORD}
  links:
    - source: old
      target: new
      topics: ["orders.*"]      # matched after `app1-` is removed
      topic_name_transform:     # app1-orders becomes dr-orders
        type: rename
        rename: {remove_prefix: app1-, add_prefix: dr-}
      group_id_transform:       # old-billing becomes new-billing; other groups are left out
        type: rename
        rename: {remove_prefix: old-, add_prefix: new-}

replayer:
  expand: true                  # read ${...} from the environment
