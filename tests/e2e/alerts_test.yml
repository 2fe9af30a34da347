# For `promtool test rules`. Each case has a series that must fire and one that must not.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 5m
tests:
  - name: a worker that is down, and a long outage
    interval: 1m
    input_series:
      - {series: 'up{job="replay", instance="a"}', values: 0x30}
      - {series: 'up{job="other", instance="b"}', values: 0x30}
      - {series: 'replay_outage{job="replay", instance="c"}', values: 1x30}
      - {series: 'replay_outage{job="replay", instance="d"}', values: 0x15 1x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ReplayWorkerDown", instance="a"}', value: 1}
          - {labels: '{alertname="ReplayOutage", instance="c"}', value: 1}

  - name: a partition that stays unavailable, and commits that fail without an outage
    interval: 1m
    input_series:
      - {series: 'replay_partition_unavailable{topic="offline", partition="1"}', values: 1x30}
      - {series: 'replay_partition_unavailable{topic="elected", partition="1"}', values: 1 0x30}
      - {series: 'replay_uncommitted_partitions{instance="failing"}', values: 2x30}
      - {series: 'replay_uncommitted_partitions{instance="waiting"}', values: 2x30}
      - {series: 'replay_outage{instance="waiting"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, topic, instance) (ALERTS{alertstate="firing", alertname!="ReplayOutage"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ReplayPartitionUnavailable", topic="offline"}', value: 1}
          - {labels: '{alertname="ReplayCommitsFailing", instance="failing"}', value: 1}

  - name: a loss, found by this worker or remembered by the group
    interval: 1m
    input_series:
      - {series: 'replay_missed_messages_total{job="found"}', values: 777x10}
      - {series: 'replay_group_missed_messages{job="found"}', values: 0x10}
      - {series: 'replay_missed_messages_total{job="restarted"}', values: 0x10}
      - {series: 'replay_group_missed_messages{job="restarted"}', values: 777x10}
      - {series: 'replay_group_log_truncations{job="cut"}', values: 1x10}
      - {series: 'replay_missed_messages_total{job="whole"}', values: 0x10}
      - {series: 'replay_log_truncations_total{job="whole"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ReplayMissedMessages", job="found"}', value: 1}
          - {labels: '{alertname="ReplayMissedMessages", job="restarted"}', value: 1}
          - {labels: '{alertname="ReplayLogTruncated", job="cut"}', value: 1}

  - name: a stall is lag without progress or outage
    interval: 1m
    input_series:
      - {series: 'replay_lag{instance="stuck", object_type="origin"}', values: 5x40}
      - {series: 'replay_bytes_total{instance="stuck", object_type="origin"}', values: 9x40}
      - {series: 'replay_lag{instance="busy", object_type="origin"}', values: 5x40}
      - {series: 'replay_bytes_total{instance="busy", object_type="origin"}', values: 9+9x40}
      - {series: 'replay_lag{instance="idle", object_type="origin"}', values: 0x40}
      - {series: 'replay_bytes_total{instance="idle", object_type="origin"}', values: 9x40}
      - {series: 'replay_lag{instance="waiting", object_type="origin"}', values: 5x40}
      - {series: 'replay_bytes_total{instance="waiting", object_type="origin"}', values: 9x40}
      - {series: 'replay_outage{instance="waiting"}', values: 1x40}
      - {series: 'replay_lag{instance="filling", object_type="origin"}', values: 5x40}
      - {series: 'replay_bytes_total{instance="filling", object_type="origin"}', values: 9x40}
      - {series: 'replay_fill_done_ratio{instance="filling"}', values: 0x40}
      - {series: 'replay_fill_failed_tries{instance="filling"}', values: 2x40}
      - {series: 'replay_fill_failed_tries{instance="failing"}', values: 3x40}
    alert_rule_test:
      - alertname: ReplayFillFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: failing}
            exp_annotations: {summary: "The fill on failing keeps failing at one window or index. Its log says why."}
      - alertname: ReplayStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: stuck, object_type: origin}
            exp_annotations: {summary: "stuck has origin messages to read, and stores none."}

  - name: only a large lag that grows
    interval: 5m
    input_series:
      - {series: 'replay_lag{object_type="directory"}', values: 20000+100x60}
      - {series: 'replay_lag{object_type="content"}', values: 900000-100x60}
      - {series: 'replay_lag{object_type="origin"}', values: 0+1x60}
    promql_expr_test:
      - expr: count by (alertname, object_type) (ALERTS{alertstate="firing"})
        eval_time: 270m
        exp_samples:
          - {labels: '{alertname="ReplayFallingBehind", object_type="directory"}', value: 1}

  - name: a first and a further unexpected failure, but no old or known one
    interval: 5m
    input_series:
      - {series: 'replay_failures_total{kind="Poison"}', values: _x20 1x10}
      - {series: 'replay_failures_total{kind="Refused"}', values: 4x20 5x10}
      - {series: 'replay_failures_total{kind="Malformed"}', values: 4x30}
      - {series: 'replay_failures_total{kind="NotFound"}', values: 4x20 5x10}
      - {series: 'replay_failures_total{kind="WrongId"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname, kind) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="ReplayUnexpectedFailures", kind="NotFound"}', value: 1}
          - {labels: '{alertname="ReplayUnexpectedFailures", kind="Poison"}', value: 1}
          - {labels: '{alertname="ReplayUnexpectedFailures", kind="Refused"}', value: 1}

  - name: a link that falls short, and one that only seems to
    interval: 1m
    input_series:
      - {series: 'replay_mirror_partition_stopped{link="short", cause="too_large"}', values: 1x40}
      - {series: 'replay_mirror_partition_stopped{link="fine", cause="unavailable"}', values: 1x20 0x20}
      - {series: 'replay_mirror_problems{link="short", kind="topic"}', values: 2x40}
      - {series: 'replay_mirror_problems{link="fine", kind="finishing"}', values: 0x38 1x2}
      - {series: 'replay_mirror_setting_differs{link="short", affects_records="true"}', values: 1x40}
      - {series: 'replay_mirror_setting_differs{link="fine", affects_records="false"}', values: 1x40}
      - {series: 'replay_mirror_group_state{link="short", state="behind"}', values: 1x40}
      - {series: 'replay_mirror_group_state{link="fine", state="active"}', values: 1x40}
      - {series: 'replay_mirror_missed_records{link="short"}', values: 0x40}
      - {series: 'replay_mirror_log_truncations{link="short"}', values: 1x40}
      - {series: 'replay_mirror_missed_records{link="fine"}', values: 0x40}
      - {series: 'replay_mirror_lag{link="short"}', values: 9x40}
      - {series: 'replay_mirror_bytes_total{link="short"}', values: 5x40}
      - {series: 'replay_mirror_lag{link="fine"}', values: 9x40}
      - {series: 'replay_mirror_bytes_total{link="fine"}', values: 0+5x40}
    promql_expr_test:
      - expr: count by (alertname, link) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="ReplayMirrorPartitionStopped", link="short"}', value: 1}
          - {labels: '{alertname="ReplayMirrorProblem", link="short"}', value: 1}
          - {labels: '{alertname="ReplayMirrorSettingDiffers", link="short"}', value: 1}
          - {labels: '{alertname="ReplayMirrorGroupBehind", link="short"}', value: 1}
          - {labels: '{alertname="ReplayMirrorPassedOver", link="short"}', value: 1}
          - {labels: '{alertname="ReplayMirrorStalled", link="short"}', value: 1}

  - name: slow writes
    interval: 1m
    input_series:
      - {series: 'replay_write_duration_seconds_bucket{job="slow", le="10"}', values: 0+5x50}
      - {series: 'replay_write_duration_seconds_bucket{job="slow", le="60"}', values: 0+10x50}
      - {series: 'replay_write_duration_seconds_bucket{job="slow", le="+Inf"}', values: 0+10x50}
      - {series: 'replay_write_duration_seconds_bucket{job="quick", le="10"}', values: 0+99x50}
      - {series: 'replay_write_duration_seconds_bucket{job="quick", le="60"}', values: 0+100x50}
      - {series: 'replay_write_duration_seconds_bucket{job="quick", le="+Inf"}', values: 0+100x50}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="ReplaySlowWrites", job="slow"}', value: 1}

  - name: takedowns that wait for a person
    interval: 1m
    input_series:
      - {series: 'replay_takedowns_undecided{job="new", instance="a"}', values: 0x85 17x5}
      - {series: 'replay_takedowns_undecided{job="new", instance="b"}', values: 0x85 17x5}
      - {series: 'replay_takedowns_undecided{job="decided"}', values: 17x60 0x30}
      - {series: 'replay_takedowns_removed_but_stored{job="forgotten"}', values: 2x90}
      - {series: 'replay_takedowns_removed_but_stored{job="deleting"}', values: 0x80 2x10}
      - {series: 'replay_takedowns_unknown{job="blind"}', values: 1x90}
      - {series: 'replay_takedowns_unknown{job="busy"}', values: 0x80 1x10}
      - {series: 'replay_takedown_register_setbacks_total{job="failed over"}', values: 0x80 1x10}
      - {series: 'replay_takedown_register_setbacks_total{job="long ago"}', values: 0x5 1x85}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="ReplayTakedownUndecided", job="new"}', value: 1}
          - {labels: '{alertname="ReplayRemovedButStored", job="forgotten"}', value: 1}
          - {labels: '{alertname="ReplayTakedownsUnknown", job="blind"}', value: 1}
          - {labels: '{alertname="ReplayTakedownRegisterWentBack", job="failed over"}', value: 1}

  - name: a lost storage, and a check that keeps failing
    interval: 1m
    input_series:
      - {series: 'replay_storage_loss{job="restored", certainty="certain"}', values: 0x50 3x10}
      - {series: 'replay_storage_loss{job="moved", certainty="possible"}', values: 1x60}
      - {series: 'replay_storage_loss{job="mended", certainty="certain"}', values: 2x30 0x30}
      - {series: 'replay_loss_checks_total{job="blind", outcome="failed"}', values: 0+3x60}
      - {series: 'replay_loss_checks_total{job="once", outcome="failed"}', values: 0x40 2x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="ReplayStorageLoss", job="restored"}', value: 1}
          - {labels: '{alertname="ReplayPossibleStorageLoss", job="moved"}', value: 1}
          - {labels: '{alertname="ReplayLossCheckFailing", job="blind"}', value: 1}
