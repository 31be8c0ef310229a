# Prometheus alert rules. They assume a scrape job named `penstock`.
groups:
  - name: penstock
    rules:
      - alert: PenstockHalted
        expr: max by (job, pipeline) (penstock_pipeline_state{state="halted"}) == 1
        labels: { severity: critical }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has halted"
          description: "It stays halted until someone acts. `penstock status` gives the cause, and docs/halts.md the steps."

      - alert: PenstockAbsent
        expr: absent(up{job="penstock"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No Penstock host answers"
          description: "Records wait in Kafka for as long as its retention allows."

      - alert: PenstockWaiting
        expr: max by (job, instance, pipeline) (penstock_pipeline_state{state=~"waiting|starting"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} cannot make progress on {{ $labels.instance }}"
          description: "The status page and the log say what it is waiting on."

      - alert: PenstockLagging
        expr: max by (job, pipeline) (penstock_lag_seconds) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind"
          description: "The time per stage shows whether the plugin or ClickHouse is the slow part."

      - alert: PenstockDeadLetters
        expr: >-
          sum by (job, pipeline) (rate(penstock_dead_letters_total[10m]))
          / sum by (job, pipeline) (rate(penstock_records_total[10m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} rejects {{ $value | humanizePercentage }} of its records"
          description: "`penstock dead-letters list` gives the reasons."

      - alert: PenstockUnsureReplay
        # Such a replay tends to follow a restart, so the counter may be above zero at its first scrape.
        expr: >-
          increase(penstock_unsure_replays_total[1h]) > 0
          or (penstock_unsure_replays_total > 0 unless penstock_unsure_replays_total offset 1h)
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} replayed a block without proof"
          description: "Rows may be doubled. `penstock audit` names them."

      - alert: PenstockRowsLost
        # A host looks for losses as it starts, so this counter too may be above zero at its first scrape.
        expr: >-
          increase(penstock_losses_total[1h]) > 0
          or (penstock_losses_total > 0 unless penstock_losses_total offset 1h)
        labels: { severity: warning }
        annotations:
          summary: "ClickHouse lost parts of pipeline {{ $labels.pipeline }}"
          description: "Hosts load the rows again, or halt. `penstock status` shows which. Check the server's disks and replicas."

      - alert: PenstockFencedOften
        expr: sum by (job, pipeline) (increase(penstock_fencings_total[15m])) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Hosts keep taking pipeline {{ $labels.pipeline }} from each other"
          description: "Look for hosts that stall, or that run this pipeline under different groups."

      - alert: PenstockReloadRefused
        expr: increase(penstock_failed_reloads_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a change to pipeline {{ $labels.pipeline }}"
          description: "It still runs the earlier config and plugin. The log says why."
