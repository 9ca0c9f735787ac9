# Sample Prometheus rules. Start every root with --metrics-listen, scrape them all, and add this file to rule_files.
# Only the leading root has these series. If your targets have a label `cluster`, set honor_labels for this job.
# An alert about one cluster has that cluster's labels, such as label_region, to route it by. It leaves out those that
# name the root, so that it lasts through a change of leader.
groups:
  - name: clustercontroller
    rules:
      - alert: FleetHasNoLeader
        expr: absent(clustercontroller_cluster_states)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No root leads, or none is scraped. /readyz on a root says what it waits for.

      # Those that are cut off behind a relay raise no alert of their own, unless they stay away after it has returned.
      - alert: ClusterOffline
        expr: max without (instance, job, pod, state) (clustercontroller_cluster_trouble{state="offline"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} is offline. `clustercontroller cluster get {{ $labels.cluster }}` says why."

      - alert: MuchOfTheFleetUnreachable
        expr: >-
          sum(clustercontroller_cluster_states{state=~"offline|cut_off"}) / sum(clustercontroller_cluster_states) > 0.2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the fleet is unreachable. `clustercontroller tree` shows where."

      - alert: ClusterApiDown
        expr: max without (instance, job, pod, state) (clustercontroller_cluster_trouble{state="api_down"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }} is linked, and its Kubernetes API does not answer."

      - alert: NodesUnhealthy
        expr: >-
          max without (instance, job, pod, state, kind)
          (clustercontroller_cluster_trouble{state="unhealthy", kind="nodes"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has {{ $value }} nodes that are not ready or are under pressure."

      - alert: WorkloadsUnhealthy
        expr: >-
          max without (instance, job, pod, state)
          (clustercontroller_cluster_trouble{state="unhealthy", kind=~"deployments|services"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "See `clustercontroller get {{ $labels.kind }} --unhealthy -c {{ $labels.cluster }}`."

      # The two rules above say nothing of objects that a cluster cannot list.
      - alert: ClusterCannotList
        expr: max without (instance, job, pod, kind) (clustercontroller_cluster_trouble{state=~"forbidden|failing"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.cluster }} cannot list its objects ({{ $labels.state }}).
            `clustercontroller cluster get {{ $labels.cluster }}` says why.

      - alert: InventoryIncomplete
        expr: max without (instance, job, pod) (clustercontroller_cluster_trouble{state=~"listing|capped"})
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.cluster }} does not report all its {{ $labels.kind }}: {{ $labels.state }}."

      - alert: ClustersNotSealed
        expr: count by (reason) (clustercontroller_cluster_unsealed)
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Relays could read and command {{ $value }} clusters. `clustercontroller cluster list` says which."

      # Sites have this series too, so scrape those that you can reach.
      - alert: RelayTampering
        expr: sum by (instance) (increase(clustercontroller_seal_rejections_total{reason=~"forged|replayed"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refused messages that were changed or replayed. Its log names the link."

      - alert: RelayServesWrongContent
        expr: sum by (instance) (increase(clustercontroller_content_wrong_pieces_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} got content with wrong bytes. Its log names the relay."

      - alert: WebhookFailing
        expr: max by (webhook) (clustercontroller_webhook_waiting_messages) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.webhook }} takes no messages. `clustercontroller webhook list` says why."

      - alert: RootCannotSave
        expr: sum(increase(clustercontroller_registry_write_failures_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The root cannot write to its store, and refuses enrolments and changes.

  - name: clustercontroller-apps
    rules:
      # It fires until a new revision, `app resume` or `app rollback` starts another rollout.
      - alert: RolloutStopped
        expr: max by (app, state) (clustercontroller_app_rollout{state=~"halted|rolled-back"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The rollout of {{ $labels.app }} has stopped ({{ $labels.state }}).
            `clustercontroller app status {{ $labels.app }}` says why.

      - alert: RolloutPaused
        expr: max by (app) (clustercontroller_app_rollout{state="paused"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The rollout of {{ $labels.app }} has been paused for an hour.
            `clustercontroller app status {{ $labels.app }}` says what it waits for.

      # A rollout with --window may rightly take days, so give such apps a longer limit.
      - alert: RolloutSlow
        expr: >-
          time() - max by (app) (clustercontroller_app_rollout_started_seconds) > 6 * 3600
          and on (app) clustercontroller_app_rollout{state="progressing"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The rollout of {{ $labels.app }} began {{ $value | humanizeDuration }} ago, and has not ended.
            `clustercontroller app status {{ $labels.app }}` says what it waits for.

      # A cluster in maintenance has no app_cluster_trouble, so it raises none of the next three.
      - alert: AppUnhealthy
        expr: max without (instance, job, pod, state) (clustercontroller_app_cluster_trouble{state=~"failed|degraded"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.app }} is not healthy at {{ $labels.cluster }}.
            `clustercontroller app status {{ $labels.app }}` names the object and the cause.

      - alert: AppDrifted
        expr: max without (instance, job, pod, state) (clustercontroller_app_cluster_trouble{state="drifted"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.app }} was changed at {{ $labels.cluster }}, and is not repaired.
            `clustercontroller app status {{ $labels.app }}` names the field and who changed it.

      - alert: AppUntargeted
        expr: max without (instance, job, pod, state) (clustercontroller_app_cluster_trouble{state="untargeted"})
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $labels.cluster }} still runs {{ $labels.app }}, which no longer targets it.
            Give it its label back, or remove the app there with `clustercontroller app apply --yes`.

  - name: clustercontroller-upgrades
    rules:
      # One that was rolled back stays so until the next upgrade, which may be months away, so that fires for a day.
      - alert: UpgradeStopped
        expr: >-
          max by (release, version, state) (clustercontroller_upgrade_rollout{state=~"halted|rolled-back"})
          unless on (release, state) clustercontroller_upgrade_rollout{state="rolled-back"} offset 1d
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The upgrade to {{ $labels.version }} has stopped ({{ $labels.state }}).
            `clustercontroller upgrade status` says why.

      - alert: UpgradePaused
        expr: max by (release, version) (clustercontroller_upgrade_rollout{state="paused"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The upgrade to {{ $labels.version }} has been paused for an hour.
            `clustercontroller upgrade status` says what it waits for.

      # An upgrade with --window may rightly take days.
      - alert: UpgradeSlow
        expr: >-
          time() - max(clustercontroller_upgrade_rollout_started_seconds) > 6 * 3600
          and on () clustercontroller_upgrade_rollout{state="progressing"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The upgrade began {{ $value | humanizeDuration }} ago, and has not ended.
            `clustercontroller upgrade status` says what it waits for.

      - alert: UpgradeFailed
        expr: max without (instance, job, pod, state) (clustercontroller_upgrade_cluster_trouble{state="failed"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The upgrade failed at {{ $labels.cluster }}.
            `clustercontroller cluster get {{ $labels.cluster }}` says why.

      # A site that is skipped, or is no target, fails no upgrade and is easily forgotten.
      - alert: VersionsDiffer
        expr: count(max by (version) (clustercontroller_cluster_versions) > 0) > 1
        for: 2d
        labels: {severity: info}
        annotations:
          summary: "The sites run {{ $value }} versions. `clustercontroller cluster list` says which runs which."
