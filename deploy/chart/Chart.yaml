apiVersion: v2
name: weir
description: A batch scheduler for Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
