apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: @CA@
    server: https://127.0.0.1:@PORT@
  name: gke_project_europe-west1_shop
contexts:
- context:
    cluster: gke_project_europe-west1_shop
    user: gke_project_europe-west1_shop
  name: gke_project_europe-west1_shop
current-context: gke_project_europe-west1_shop
kind: Config
preferences: {}
users:
- name: gke_project_europe-west1_shop
  user:
    exec:
      apiVersion: client.authentication.k8s.io/v1beta1
      args: null
      command: ./cloud-plugin
      env: null
      installHint: Install the plugin for use with kubectl by following
        the guide
      interactiveMode: IfAvailable
      provideClusterInfo: true
