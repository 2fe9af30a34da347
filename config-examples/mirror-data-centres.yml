# Two active data centres and an aggregate. Producers write only under their own centre's prefix, and every cluster
# ends up with everything. Run `replay mirror --link SOURCE:TARGET` near each target; see docs/mirroring.md.
mirror:
  clusters:
    eqiad:
      brokers: [eqiad-kafka.example.org:9092]
    codfw:
      brokers: [codfw-kafka.example.org:9092]
    aggregate:
      brokers: [aggregate-kafka.example.org:9092]
  links:
    - {source: eqiad, target: codfw, topics: ['eqiad\..*'], topic_name_transform: {type: none}}
    - {source: codfw, target: eqiad, topics: ['codfw\..*'], topic_name_transform: {type: none}}
    # The aggregate has consumers of its own, so no groups go there.
    - {source: eqiad, target: aggregate, topics: ['eqiad\..*'], topic_name_transform: {type: none}, groups: []}
    - {source: codfw, target: aggregate, topics: ['codfw\..*'], topic_name_transform: {type: none}, groups: []}
