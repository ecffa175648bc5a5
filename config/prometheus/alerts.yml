# docs/operations.md says what to do about each.
groups:
  - name: fusiond
    rules:
      - alert: FusiondDown
        expr: up{job="fusiond"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
      - alert: FusiondNotReady
        expr: fusiond_ready == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} acknowledges nothing: its loop or its store has stopped"
      - alert: FusiondReloadFailed
        expr: fusiond_last_reload_successful == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its file, and still runs on the old settings"
      - alert: FusiondRestartNeeded
        expr: fusiond_settings_awaiting_restart > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has changed settings that only a restart applies"
      - alert: FusiondGalleryDoubled
        expr: max without (expert) (fusiond_gallery_size) > 2 * (fusiond_gallery_trained + 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The gallery has doubled since training{{ with $labels.policy }} under {{ . }}{{ end }}"
      - alert: FusiondGalleryNearLimit
        expr: max without (expert) (fusiond_gallery_size) > 0.8 * (fusiond_gallery_limit > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The gallery is about to outgrow its model{{ with $labels.policy }} under {{ . }}{{ end }}"
      - alert: FusiondGalleryPastLimit
        expr: max without (expert) (fusiond_gallery_size) > (fusiond_gallery_limit > 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gallery has outgrown its model{{ with $labels.policy }} under {{ . }}{{ end }}, so searches accept nobody"
      - alert: FusiondBacklog
        expr: fusiond_backlog_seconds > 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is behind its senders"
      - alert: FusiondSensorSilent
        expr: min without (instance) (fusiond_sensor_silent_seconds) > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.expert }} sensor of key {{ $labels.key }} is silent"
      - alert: FusiondSensorLost
        expr: sum without (instance) (fusiond_sensors_connected) < floor(quantile_over_time(0.5, sum without (instance) (fusiond_sensors_connected)[6h:1m]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Fewer {{ $labels.expert }} sensors are connected than usual"
      - alert: FusiondExpertGated
        expr: rate(fusiond_gated_observations_total[10m]) / rate(fusiond_observations_total[10m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of {{ $labels.expert }} is gated{{ with $labels.policy }} under {{ . }}{{ end }}"
      - alert: FusiondExpertDrift
        expr: fusiond_expert_drift_evidence > 6
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.expert }} no longer scores as it did in training{{ with $labels.policy }} under {{ . }}{{ end }}"
      - alert: FusiondPromiseBroken
        expr: max without (instance) (fusiond_least_false_accept_ratio > fusiond_promised_false_accept_ratio)
        labels: {severity: critical}
        annotations:
          summary: "Labels show, at 99.9% confidence, more false accepts than promised{{ with $labels.policy }} under {{ . }}{{ end }}"
      - alert: FusiondExpertDisagrees
        expr: rate(fusiond_expert_disagreements_total[30m]) / rate(fusiond_expert_comparisons_total[30m]) > 0.3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.expert }} often contradicts the other matchers{{ with $labels.policy }} under {{ . }}{{ end }}"
      - alert: FusiondManyUndecided
        expr: sum without (outcome, reason) (rate(fusiond_decisions_total{outcome="undecided",reason!~"window_empty|same_visit"}[10m])) / sum without (outcome, reason) (rate(fusiond_decisions_total[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the windows on {{ $labels.instance }} are undecided{{ with $labels.policy }} under {{ . }}{{ end }}"
      - alert: FusiondLockouts
        expr: increase(fusiond_decisions_total{reason="locked_out"}[10m]) > 10
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Locked-out claims keep trying on {{ $labels.instance }}{{ with $labels.policy }} under {{ . }}{{ end }}"
      - alert: FusiondRefusals
        expr: rate(fusiond_refusals_total{code!="gap"}[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing input as {{ $labels.code }}"
      - alert: FusiondUnknownKeys
        expr: increase(fusiond_refused_handshakes_total[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "An unknown key is knocking at {{ $labels.instance }}"
      - alert: FusiondConnectionsClosed
        expr: increase(fusiond_closed_connections_total[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is closing connections: {{ $labels.reason }}"
      - alert: FusiondManyHandshakes
        expr: avg_over_time(fusiond_connections{state="handshaking"}[5m]) > 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Connections with no key are being held open to {{ $labels.instance }}"
      - alert: FusiondPartitionsUnowned
        expr: sum by (job) (fusiond_cluster_partitions_owned) < max by (job) (fusiond_cluster_partitions)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Some of the cluster's partitions have no owner"
