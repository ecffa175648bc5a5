# promtool test rules alerts.test.yml
# Each alert is silent through a healthy hour, and fires after the fault that follows.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="fusiond",instance="a"}'
        values: 1x60 0x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondDown, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondDown
        exp_alerts:
          - exp_labels: {job: fusiond, instance: a, severity: critical}
            exp_annotations: {summary: "a cannot be scraped"}
  - interval: 1m
    input_series:
      - series: 'fusiond_ready{instance="a"}'
        values: 1x60 0x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondNotReady, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondNotReady
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a acknowledges nothing: its loop or its store has stopped"}
  - interval: 1m
    input_series:
      - series: 'fusiond_backlog_seconds{instance="a"}'
        values: 0x60 5x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondBacklog, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondBacklog
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a is behind its senders"}
  - interval: 1m
    input_series:
      - series: 'fusiond_sensor_silent_seconds{instance="a",key="door-1",expert="face"}'
        values: 1x120
      - series: 'fusiond_sensor_silent_seconds{instance="b",key="door-1",expert="face"}'
        values: 0+60x120
      - series: 'fusiond_sensor_silent_seconds{instance="a",key="door-2",expert="face"}'
        values: 1x60 60+60x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondSensorSilent, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondSensorSilent
        exp_alerts:
          - exp_labels: {key: door-2, expert: face, severity: warning}
            exp_annotations: {summary: "The face sensor of key door-2 is silent"}
  - interval: 1m
    input_series:
      - series: 'fusiond_sensors_connected{instance="a",expert="face"}'
        values: 20x100 19x20
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondSensorLost, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondSensorLost
        exp_alerts:
          - exp_labels: {expert: face, severity: warning}
            exp_annotations: {summary: "Fewer face sensors are connected than usual"}
  - interval: 1m
    input_series:
      - series: 'fusiond_observations_total{instance="a",expert="face"}'
        values: 0+100x120
      - series: 'fusiond_gated_observations_total{instance="a",expert="face"}'
        values: 0+1x60 110+50x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondExpertGated, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondExpertGated
        exp_alerts:
          - exp_labels: {instance: a, expert: face, severity: warning}
            exp_annotations: {summary: "Over a quarter of face is gated"}
  - interval: 1m
    input_series:
      - series: 'fusiond_expert_drift_evidence{instance="a",expert="face"}'
        values: 0.5x29 5.5x29 9x29 1x29
      # Few attempts can put a large share out of place by chance.
      - series: 'fusiond_expert_drift_ratio{instance="a",expert="face"}'
        values: 0.4x119
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondExpertDrift, exp_alerts: []}
      - {eval_time: 91m, alertname: FusiondExpertDrift, exp_alerts: []}
      - eval_time: 60m
        alertname: FusiondExpertDrift
        exp_alerts:
          - exp_labels: {instance: a, expert: face, severity: warning}
            exp_annotations: {summary: "face no longer scores as it did in training"}
  - interval: 1m
    input_series:
      - series: 'fusiond_expert_comparisons_total{instance="a",expert="face"}'
        values: 0+100x120
      - series: 'fusiond_expert_disagreements_total{instance="a",expert="face"}'
        values: 0+5x60 380+80x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondExpertDisagrees, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondExpertDisagrees
        exp_alerts:
          - exp_labels: {instance: a, expert: face, severity: warning}
            exp_annotations: {summary: "face often contradicts the other matchers"}
  - interval: 1m
    input_series:
      - series: 'fusiond_decisions_total{instance="a",outcome="accept",reason="above_threshold"}'
        values: 0+10x120
      - series: 'fusiond_decisions_total{instance="a",outcome="undecided",reason="too_few_experts"}'
        values: 0+1x60 70+10x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondManyUndecided, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondManyUndecided
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "Over a quarter of the windows on a are undecided"}
  - interval: 1m
    input_series:
      - series: 'fusiond_decisions_total{instance="a",outcome="reject",reason="locked_out"}'
        values: 0x60 5+5x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondLockouts, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondLockouts
        exp_alerts:
          - exp_labels: {instance: a, outcome: reject, reason: locked_out, severity: warning}
            exp_annotations: {summary: "Locked-out claims keep trying on a"}
  - interval: 1m
    input_series:
      - series: 'fusiond_refusals_total{instance="a",code="stale"}'
        values: 0x60 60+60x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondRefusals, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondRefusals
        exp_alerts:
          - exp_labels: {instance: a, code: stale, severity: warning}
            exp_annotations: {summary: "a keeps refusing input as stale"}
  - interval: 1m
    input_series:
      - series: 'fusiond_refused_handshakes_total{instance="a"}'
        values: 0x60 1+1x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondUnknownKeys, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondUnknownKeys
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "An unknown key is knocking at a"}
  - interval: 1m
    input_series:
      - series: 'fusiond_cluster_partitions{job="fusiond",instance="a"}'
        values: 6x120
      - series: 'fusiond_cluster_partitions_owned{job="fusiond",instance="a"}'
        values: 6x60 3x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondPartitionsUnowned, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondPartitionsUnowned
        exp_alerts:
          - exp_labels: {job: fusiond, severity: critical}
            exp_annotations: {summary: "Some of the cluster's partitions have no owner"}
  - interval: 1m
    input_series:
      - series: 'fusiond_closed_connections_total{instance="a",reason="too_many_strangers"}'
        values: 0x60 1+1x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondConnectionsClosed, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondConnectionsClosed
        exp_alerts:
          - exp_labels: {instance: a, reason: too_many_strangers, severity: warning}
            exp_annotations: {summary: "a is closing connections: too_many_strangers"}
  - interval: 1m
    input_series:
      - series: 'fusiond_connections{instance="a",state="handshaking"}'
        values: 1x60 300x60
      - series: 'fusiond_connections{instance="a",state="keyed"}'
        values: 1000x120
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondManyHandshakes, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondManyHandshakes
        exp_alerts:
          - exp_labels: {instance: a, state: handshaking, severity: warning}
            exp_annotations: {summary: "Connections with no key are being held open to a"}
  - interval: 1m
    input_series:
      - series: 'fusiond_last_reload_successful{instance="a"}'
        values: 1x60 0x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondReloadFailed, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondReloadFailed
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a refused its file, and still runs on the old settings"}
  - interval: 1m
    input_series:
      - series: 'fusiond_settings_awaiting_restart{instance="a"}'
        values: 0x60 1x60
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondRestartNeeded, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondRestartNeeded
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a has changed settings that only a restart applies"}
  - interval: 1m
    input_series:
      - series: 'fusiond_gallery_size{instance="a",policy="lab",expert="face"}'
        values: 700x60 850x60
      - series: 'fusiond_gallery_limit{instance="a",policy="lab"}'
        values: 1000x120
      - series: 'fusiond_gallery_size{instance="a",policy="badges",expert="face"}'
        values: 900x120
      - series: 'fusiond_gallery_limit{instance="a",policy="badges"}'
        values: 0x120
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondGalleryNearLimit, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondGalleryNearLimit
        exp_alerts:
          - exp_labels: {instance: a, policy: lab, severity: warning}
            exp_annotations: {summary: "The gallery is about to outgrow its model under lab"}
  - interval: 1m
    input_series:
      - series: 'fusiond_gallery_size{instance="a",expert="face"}'
        values: 1000x60 1001x60
      - series: 'fusiond_gallery_limit{instance="a"}'
        values: 1000x120
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondGalleryPastLimit, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondGalleryPastLimit
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "The gallery has outgrown its model, so searches accept nobody"}
  - interval: 1m
    input_series:
      - series: 'fusiond_gallery_size{instance="a",expert="face"}'
        values: 82x60 83x60
      - series: 'fusiond_gallery_trained{instance="a"}'
        values: 40x121
    alert_rule_test:
      - {eval_time: 59m, alertname: FusiondGalleryDoubled, exp_alerts: []}
      - eval_time: 115m
        alertname: FusiondGalleryDoubled
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "The gallery has doubled since training"}
  - interval: 1m
    input_series:
      - series: 'fusiond_least_false_accept_ratio{instance="a",policy="lab"}'
        values: 0.009x10 0.02x10 0x10
      - series: 'fusiond_promised_false_accept_ratio{instance="a",policy="lab"}'
        values: 0.01x32
      - series: 'fusiond_least_false_accept_ratio{instance="b",policy="lab"}'
        values: 0.009x10 0.02x10 0x10
      - series: 'fusiond_promised_false_accept_ratio{instance="b",policy="lab"}'
        values: 0.01x32
      - series: 'fusiond_least_false_accept_ratio{instance="a",policy="untrained"}'
        values: 0.5x32
    alert_rule_test:
      - {eval_time: 9m, alertname: FusiondPromiseBroken, exp_alerts: []}
      - eval_time: 15m
        alertname: FusiondPromiseBroken
        exp_alerts:
          - exp_labels: {policy: lab, severity: critical}
            exp_annotations: {summary: "Labels show, at 99.9% confidence, more false accepts than promised under lab"}
      - {eval_time: 30m, alertname: FusiondPromiseBroken, exp_alerts: []}
