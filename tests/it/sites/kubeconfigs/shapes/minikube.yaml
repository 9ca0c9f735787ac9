apiVersion: v1
clusters:
- cluster:
    certificate-authority: @FOLDER@/lab.crt
    extensions:
    - extension:
        last-update: Tue, 02 Jan 2024 10:00:00 CET
        provider: minikube.sigs.k8s.io
        version: v1.32.0
      name: cluster_info
    server: https://127.0.0.1:@PORT@
  name: minikube
contexts:
- context:
    cluster: minikube
    extensions:
    - extension:
        provider: minikube.sigs.k8s.io
      name: context_info
    namespace: default
    user: minikube
  name: minikube
current-context: minikube
kind: Config
preferences: {}
users:
- name: minikube
  user:
    client-certificate: @FOLDER@/admin.crt
    client-key: @FOLDER@/admin.key
