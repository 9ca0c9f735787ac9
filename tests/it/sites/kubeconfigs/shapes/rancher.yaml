apiVersion: v1
kind: Config
clusters:
- name: "shop"
  cluster:
    server: "https://localhost:@FRONT@/k8s/clusters/c-1"
    certificate-authority-data: "@FOLDED_CA@"

users:
- name: "shop"
  user:
    token: "@TOKEN@"


contexts:
- name: "shop"
  context:
    user: "shop"
    cluster: "shop"

current-context: "shop"
