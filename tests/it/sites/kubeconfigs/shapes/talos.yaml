apiVersion: v1
kind: Config
clusters:
  - name: talos
    cluster:
      server: https://127.0.0.1:@PORT@
      certificate-authority-data: @CA@
users:
  - name: admin@talos
    user:
      client-certificate-data: @CERTIFICATE@
      client-key-data: @KEY@
contexts:
  - context:
      cluster: talos
      namespace: default
      user: admin@talos
    name: admin@talos
current-context: admin@talos
