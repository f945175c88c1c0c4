apiVersion: v2
name: autometer
description: The autometer collector, which meters what Claude Code's auto mode checks cost across a fleet
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
