apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: @CA@
    server: https://127.0.0.1:@PORT@
  name: default
contexts:
- context:
    cluster: default
    user: default
  name: default
current-context: default
kind: Config
preferences: {}
users:
- name: default
  user:
    client-certificate-data: @CERTIFICATE@
    client-key-data: @KEY@
