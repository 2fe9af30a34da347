# Write an archive's objects to the topics of a journal, as `swh storage backfill` does. See docs/copying.md.
journal_client:
  cls: storage
  storage:
    cls: postgresql
    db: postgresql://reader@standby.example.org/swh
  privileged: true
  checkpoint: backfill.json

storage:
  cls: noop # it lacks every object, so each is published
  journal_writer:
    cls: kafka
    brokers: [kafka.example.org:9092]
    prefix: swh.journal.objects
    anonymize: true # people's names go only to the privileged topics
