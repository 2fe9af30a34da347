# Keep a remote site's topics beside local ones of the same names. Run with `replay mirror`; see docs/mirroring.md.
mirror:
  clusters:
    summit:
      brokers: [summit-kafka.example.org:9092]
    usdf:
      brokers: [usdf-kafka.example.org:9092]
  links:
    - source: summit
      target: usdf
      topics: "registry-schemas, Test.*"            # the schemas too, for a second registry to serve
      topic_name_transform: {type: alias_prefix}    # Test becomes summit.Test
      groups: []                                    # no consumer moves here
