# Prometheus alert rules for workers with `replayer.http`, scraped under a job whose name starts with `replay`.
# docs/operating.md says what to do about each.
groups:
  - name: replay
    rules:
      - alert: ReplayWorkerDown
        expr: up{job=~"replay.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. The last lines of its log say why."

      - alert: ReplayOutage
        expr: replay_outage == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is waiting for a server. Its /readyz says which."

      - alert: ReplayPartitionUnavailable
        expr: max by (job, topic, partition) (replay_partition_unavailable) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.topic }} cannot be read. `replay status` says why."

      - alert: ReplayCommitsFailing
        expr: replay_uncommitted_partitions > 0 unless on (job, instance) replay_outage == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot commit its offsets. Its log says why."

      # These two last until `replay offsets clear-losses`, as the group's commits remember a loss.
      - alert: ReplayMissedMessages
        expr: max by (job) (replay_group_missed_messages > 0 or replay_missed_messages_total > 0)
        labels: {severity: critical}
        annotations:
          summary: "Messages left the journal before they were read. `replay offsets show --json` says where."

      - alert: ReplayLogTruncated
        expr: max by (job) (replay_group_log_truncations > 0 or replay_log_truncations_total > 0)
        labels: {severity: warning}
        annotations:
          summary: "A log of the journal was truncated or recreated. `replay offsets show --json` says which."

      - alert: ReplayStorageLoss
        expr: max by (job) (replay_storage_loss{certainty="certain"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The storage has lost committed objects. See `replay status`, then `replay offsets reset --to storage`."

      - alert: ReplayPossibleStorageLoss
        expr: max by (job) (replay_storage_loss{certainty="possible"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "The storage lacks objects that another program committed or skipped. See `replay status`."

      - alert: ReplayLossCheckFailing
        expr: |
          increase(replay_loss_checks_total{outcome="failed"}[15m]) > 10
          unless on (job, instance) replay_outage == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot check the storage against its offsets. Its log says why."

      # Each worker of a storage gives the same counts.
      - alert: ReplayTakedownUndecided
        expr: max by (job) (replay_takedowns_undecided) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} objects that the archive has withdrawn are still stored. See `replay takedowns list`."

      - alert: ReplayRemovedButStored
        expr: max by (job) (replay_takedowns_removed_but_stored) > 0
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} removed objects are still stored. See `replay takedowns list`."

      - alert: ReplayTakedownsUnknown
        expr: min by (job) (replay_takedowns_unknown) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The takedown counts are behind, or the notifications cannot be read. `replay status` says why."

      - alert: ReplayTakedownRegisterWentBack
        expr: max by (job) (increase(replay_takedown_register_setbacks_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The takedown register may have lost its last entries. The workers' logs say what to do."

      - alert: ReplayFillFailing
        expr: replay_fill_failed_tries >= 3
        labels: {severity: critical}
        annotations:
          summary: "The fill on {{ $labels.instance }} keeps failing at one window or index. Its log says why."

      # A fill reads nothing while it writes a window or builds its indexes.
      - alert: ReplayStalled
        expr: |
          replay_lag > 0
          and increase(replay_bytes_total[10m]) == 0
          unless on (job, instance) (replay_outage == 1 or replay_fill_done_ratio)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $labels.object_type }} messages to read, and stores none."

      - alert: ReplayFallingBehind
        expr: |
          sum by (job, object_type) (replay_lag) > 10000
          and sum by (job, object_type) (replay_lag) > sum by (job, object_type) (replay_lag offset 1h)
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.object_type }} has grown for three hours."

      # The kinds that are facts of the archive are left out. A series begins with its first failure, which
      # `increase` alone would miss.
      - alert: ReplayUnexpectedFailures
        expr: |
          sum by (job, object_type, kind) (
            increase(replay_failures_total{kind=~"Undecodable|Malformed|Refused|Poison|NotFound|Corrupt|LengthMismatch|HashMismatch"}[1h]) > 0
            or (replay_failures_total{kind=~"Undecodable|Malformed|Refused|Poison|NotFound|Corrupt|LengthMismatch|HashMismatch"} unless replay_failures_total offset 1h)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.object_type }} objects failed as {{ $labels.kind }}. See `replay errors summary`."

      - alert: ReplaySlowWrites
        expr: |
          histogram_quantile(0.9, sum by (job, le) (rate(replay_write_duration_seconds_bucket[10m]))) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "One write in ten takes over 10 s. Look at the database, or set `replayer.rate_limit`."

  # For `replay mirror`. docs/mirroring.md says what to do about each.
  - name: replay-mirror
    rules:
      - alert: ReplayMirrorPartitionStopped
        expr: max by (job, link, topic, partition, cause) (replay_mirror_partition_stopped) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Partition {{ $labels.partition }} of {{ $labels.topic }} is not copied ({{ $labels.cause }}). See `replay status`."

      - alert: ReplayMirrorProblem
        expr: max by (job, link, kind) (replay_mirror_problems) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The link {{ $labels.link }} leaves out something that it selects ({{ $labels.kind }}). See `replay status`."

      - alert: ReplayMirrorSettingDiffers
        expr: max by (job, link, topic, setting) (replay_mirror_setting_differs{affects_records="true"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "By its {{ $labels.setting }}, the copy of {{ $labels.topic }} may lose, refuse or change records."

      - alert: ReplayMirrorGroupBehind
        expr: max by (job, link, group) (replay_mirror_group_state{state="behind"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.group }} has stopped on the source, and must not move yet. See `replay status`."

      # It lasts until the copy is recreated, as the link's commits remember a loss.
      - alert: ReplayMirrorPassedOver
        expr: max by (job, link) (replay_mirror_missed_records > 0 or replay_mirror_log_truncations > 0)
        labels: {severity: warning}
        annotations:
          summary: "By auto.offset.reset, the link {{ $labels.link }} has gone on past a gap or a truncation. See `replay status`."

      - alert: ReplayMirrorStalled
        expr: replay_mirror_lag > 0 and increase(replay_mirror_bytes_total[10m]) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has records of {{ $labels.link }} to copy, and copies none."
