apiVersion: v2
name: clustercontroller
description: The roots or one site of a fleet of edge Kubernetes clusters
version: 0.2.0
appVersion: 0.2.0
