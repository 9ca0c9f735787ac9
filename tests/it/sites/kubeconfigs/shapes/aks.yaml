apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: @CA@
    server: https://localhost:@PORT@
  name: shop
contexts:
- context:
    cluster: shop
    user: clusterUser_group_shop
  name: shop
current-context: shop
kind: Config
preferences: {}
users:
- name: clusterUser_group_shop
  user:
    client-certificate-data: @CERTIFICATE@
    client-key-data: @KEY@
    token: 0123456789abcdef
