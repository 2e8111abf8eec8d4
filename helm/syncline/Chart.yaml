apiVersion: v2
name: syncline
description: Syncline's control plane, on a Postgres that you provide
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
