# For `promtool test rules`: each rule of config/alerts.yaml fires when it should, and none does for a healthy fleet.
rule_files: [../config/alerts.yaml]
tests:
  - name: a healthy fleet
    interval: 1m
    input_series:
      - {series: 'clustercontroller_cluster_states{state="healthy"}', values: 10x40}
      - {series: 'clustercontroller_cluster_states{state="offline"}', values: 0x40}
      - {series: clustercontroller_registry_write_failures_total, values: 3x40}
      - {series: 'clustercontroller_seal_rejections_total{reason="forged"}', values: 0x40}
      - {series: 'clustercontroller_seal_rejections_total{reason="old_key"}', values: 0+1x40}
      - {series: 'clustercontroller_app_rollout{app="till", state="complete"}', values: 1x40}
      - {series: 'clustercontroller_app_rollout_started_seconds{app="till"}', values: -86400x40}
      - {series: 'clustercontroller_app_clusters{app="till", state="deferred"}', values: 3x40}
      - {series: 'clustercontroller_upgrade_rollout{release="a", version="0.2.0", state="complete"}', values: 1x40}
      - {series: clustercontroller_upgrade_rollout_started_seconds, values: -86400x40}
      - {series: 'clustercontroller_cluster_versions{version="0.2.0"}', values: 9x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}

  - name: no leader
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="FleetHasNoLeader"}', value: 1}]

  - name: everything else
    interval: 1m
    input_series:
      - {series: 'clustercontroller_cluster_states{state="healthy"}', values: 6x40}
      - {series: 'clustercontroller_cluster_states{state="offline"}', values: 1x40}
      - {series: 'clustercontroller_cluster_states{state="cut_off"}', values: 1x40}
      - {series: 'clustercontroller_cluster_trouble{cluster="relay", state="offline"}', values: 1x40}
      - {series: 'clustercontroller_cluster_trouble{cluster="behind", state="cut_off"}', values: 1x40}
      - {series: 'clustercontroller_cluster_trouble{cluster="a", state="api_down"}', values: 1x40}
      - {series: 'clustercontroller_cluster_trouble{cluster="b", kind="nodes", state="unhealthy"}', values: 2x40}
      - {series: 'clustercontroller_cluster_trouble{cluster="c", kind="services", state="unhealthy"}', values: 1x40}
      - {series: 'clustercontroller_cluster_trouble{cluster="d", kind="pods", state="capped"}', values: 1x40}
      - {series: 'clustercontroller_cluster_trouble{cluster="e", kind="pods", state="forbidden"}', values: 1x40}
      - {series: 'clustercontroller_cluster_trouble{cluster="e", kind="nodes", state="forbidden"}', values: 1x40}
      - {series: clustercontroller_registry_write_failures_total, values: 0+1x40}
      - {series: 'clustercontroller_cluster_unsealed{cluster="f", reason="older_release"}', values: 1x40}
      - {series: 'clustercontroller_seal_rejections_total{reason="forged"}', values: 0x35 1x5}
      - {series: clustercontroller_content_wrong_pieces_total, values: 0x35 1x5}
      - {series: 'clustercontroller_webhook_waiting_messages{webhook="ops"}', values: 2x40}
    promql_expr_test:
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="ClusterOffline", cluster="relay"}', value: 1}
          - {labels: '{alertname="MuchOfTheFleetUnreachable"}', value: 1}
          - {labels: '{alertname="ClusterApiDown", cluster="a"}', value: 1}
          - {labels: '{alertname="NodesUnhealthy", cluster="b"}', value: 1}
          - {labels: '{alertname="WorkloadsUnhealthy", cluster="c"}', value: 1}
          - {labels: '{alertname="InventoryIncomplete", cluster="d"}', value: 1}
          - {labels: '{alertname="ClusterCannotList", cluster="e"}', value: 1}
          - {labels: '{alertname="ClustersNotSealed"}', value: 1}
          - {labels: '{alertname="RelayTampering"}', value: 1}
          - {labels: '{alertname="RelayServesWrongContent"}', value: 1}
          - {labels: '{alertname="RootCannotSave"}', value: 1}
          - {labels: '{alertname="WebhookFailing"}', value: 1}
    alert_rule_test:
      - alertname: MuchOfTheFleetUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "25% of the fleet is unreachable. `clustercontroller tree` shows where."}

  - name: an alert has its cluster's labels, and lasts through a change of leader
    interval: 1m
    input_series:
      - series: clustercontroller_cluster_trouble{cluster="a", state="offline", label_region="north", instance="first"}
        values: 1x3 stale
      - series: clustercontroller_cluster_trouble{cluster="a", state="offline", label_region="north", instance="second"}
        values: _x4 1x9
    alert_rule_test:
      - alertname: ClusterOffline
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, label_region: north}
            exp_annotations: {summary: "a is offline. `clustercontroller cluster get a` says why."}

  - name: rollouts that have stopped, are paused or are slow
    interval: 1m
    input_series:
      - {series: 'clustercontroller_cluster_states{state="healthy"}', values: 10x420}
      - {series: 'clustercontroller_app_rollout{app="halts", state="halted"}', values: 1x420}
      - {series: 'clustercontroller_app_rollout{app="mended", state="rolled-back"}', values: 1x20 stale}
      - {series: 'clustercontroller_app_rollout{app="mended", state="complete"}', values: _x21 1x399}
      - {series: 'clustercontroller_app_rollout{app="waits", state="paused"}', values: 1x420}
      - {series: 'clustercontroller_app_rollout{app="slow", state="progressing"}', values: 1x420}
      - {series: 'clustercontroller_app_rollout{app="busy", state="progressing"}', values: 1x420}
      - {series: 'clustercontroller_app_rollout_started_seconds{app="waits"}', values: 0x420}
      - {series: 'clustercontroller_app_rollout_started_seconds{app="slow"}', values: 0x420}
      # Always progressing, but a new revision takes over after five hours.
      - {series: 'clustercontroller_app_rollout_started_seconds{app="busy"}', values: 0x299 18000x120}
    promql_expr_test:
      - expr: count by (alertname, app, state) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="RolloutStopped", app="halts", state="halted"}', value: 1}
          - {labels: '{alertname="RolloutStopped", app="mended", state="rolled-back"}', value: 1}
      - expr: count by (alertname, app) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples:
          - {labels: '{alertname="RolloutStopped", app="halts"}', value: 1}
          - {labels: '{alertname="RolloutPaused", app="waits"}', value: 1}
          - {labels: '{alertname="RolloutSlow", app="slow"}', value: 1}
    alert_rule_test:
      - alertname: RolloutSlow
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning, app: slow}
            exp_annotations:
              summary: >-
                The rollout of slow began 7h 0m 0s ago, and has not ended.
                `clustercontroller app status slow` says what it waits for.

  - name: clusters whose apps are in trouble
    interval: 1m
    input_series:
      - {series: 'clustercontroller_cluster_states{state="healthy"}', values: 10x70}
      - {series: 'clustercontroller_app_cluster_trouble{app="till", cluster="a", state="failed"}', values: 1x70}
      - {series: 'clustercontroller_app_cluster_trouble{app="till", cluster="b", state="degraded"}', values: 1x70}
      - {series: 'clustercontroller_app_cluster_trouble{app="till", cluster="c", state="drifted"}', values: 1x70}
      - {series: 'clustercontroller_app_cluster_trouble{app="till", cluster="d", state="untargeted"}', values: 1x70}
      # A pod that has only just begun to restart.
      - {series: 'clustercontroller_app_cluster_trouble{app="till", cluster="e", state="degraded"}', values: _x66 1x4}
    promql_expr_test:
      - expr: count by (alertname, app, cluster) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="AppUnhealthy", app="till", cluster="a"}', value: 1}
          - {labels: '{alertname="AppUnhealthy", app="till", cluster="b"}', value: 1}
          - {labels: '{alertname="AppDrifted", app="till", cluster="c"}', value: 1}
          - {labels: '{alertname="AppUntargeted", app="till", cluster="d"}', value: 1}

  - name: an upgrade that is paused, is slow, and then halts
    interval: 1m
    input_series:
      - {series: 'clustercontroller_cluster_states{state="healthy"}', values: 10x500}
      - {series: 'clustercontroller_upgrade_rollout{release="a", version="0.3.0", state="paused"}', values: 1x90 stale}
      - series: 'clustercontroller_upgrade_rollout{release="a", version="0.3.0", state="progressing"}'
        values: _x91 1x329 stale
      - {series: 'clustercontroller_upgrade_rollout{release="a", version="0.3.0", state="halted"}', values: _x421 1x79}
      - {series: clustercontroller_upgrade_rollout_started_seconds, values: 0x500}
      - {series: 'clustercontroller_upgrade_cluster_trouble{cluster="shop", state="failed"}', values: _x421 1x79}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 50m, exp_samples: []}
      - expr: count by (alertname, version) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: [{labels: '{alertname="UpgradePaused", version="0.3.0"}', value: 1}]
      - {expr: ALERTS, eval_time: 5h, exp_samples: []}
      - expr: count by (alertname, cluster) (ALERTS{alertstate="firing"})
        eval_time: 8h
        exp_samples:
          - {labels: '{alertname="UpgradeStopped"}', value: 1}
          - {labels: '{alertname="UpgradeFailed", cluster="shop"}', value: 1}
    alert_rule_test:
      - alertname: UpgradeSlow
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: >-
                The upgrade began 7h 0m 0s ago, and has not ended.
                `clustercontroller upgrade status` says what it waits for.

  - name: an upgrade that stays rolled back, and sites that stay behind
    interval: 5m
    input_series:
      - {series: 'clustercontroller_cluster_states{state="healthy"}', values: 10x600}
      - {series: 'clustercontroller_upgrade_rollout{release="a", version="0.3.0", state="rolled-back"}', values: 1x600}
      - {series: 'clustercontroller_cluster_versions{version="0.1.0"}', values: 1x600}
      - {series: 'clustercontroller_cluster_versions{version="0.2.0"}', values: 8x600}
    promql_expr_test:
      - expr: count by (alertname, state) (ALERTS{alertstate="firing"})
        eval_time: 23h
        exp_samples: [{labels: '{alertname="UpgradeStopped", state="rolled-back"}', value: 1}]
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 25h, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 49h
        exp_samples: [{labels: '{alertname="VersionsDiffer"}', value: 1}]
