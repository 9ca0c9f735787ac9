apiVersion: v2
name: clustercontroller
description: The roots or one site of a fleet of edge Kubernetes clusters
version: 0.2.0
appVersion: 0.2.0
# For the pods' fsGroupChangePolicy. The -0 admits versions with a vendor's suffix, such as v1.20.4-eks-1.
kubeVersion: ">=1.20.0-0"
