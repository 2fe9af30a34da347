# Move applications to a new cluster, keeping the names of their topics and groups, with a way back. See docs/moving-clusters.md.
mirror:
  clusters:
    old: {brokers: [old-kafka.example.org:9092]}
    new: {brokers: [new-kafka.example.org:9092]}
  links:
    - source: old
      target: new
      topics: ["orders.*"]
      topic_name_transform: {type: none}
    - source: new               # the way back; it leaves the copies alone until old:new is finished
      target: old
      topics: ["orders.*"]
      topic_name_transform: {type: none}
