apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: @CA@
    server: https://localhost:@PORT@
  name: arn:aws:eks:eu-west-1:111122223333:cluster/shop
contexts:
- context:
    cluster: arn:aws:eks:eu-west-1:111122223333:cluster/shop
    user: arn:aws:eks:eu-west-1:111122223333:cluster/shop
  name: arn:aws:eks:eu-west-1:111122223333:cluster/shop
current-context: arn:aws:eks:eu-west-1:111122223333:cluster/shop
kind: Config
preferences: {}
users:
- name: arn:aws:eks:eu-west-1:111122223333:cluster/shop
  user:
    exec:
      apiVersion: client.authentication.k8s.io/v1beta1
      args:
      - --region
      - eu-west-1
      - eks
      - get-token
      - --cluster-name
      - shop
      command: ./cloud-plugin
      env: null
