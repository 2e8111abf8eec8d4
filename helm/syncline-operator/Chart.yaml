apiVersion: v2
name: syncline-operator
description: A Syncline location, which runs SyncCluster objects and routes clients to them
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
