apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: @CA@
    server: https://localhost:@PORT@
  name: local
contexts:
- context:
    cluster: local
    namespace: default
    user: user
  name: Default
current-context: Default
kind: Config
preferences: {}
users:
- name: user
  user:
    client-certificate-data: @CERTIFICATE@
    client-key-data: @KEY@
