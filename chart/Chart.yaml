apiVersion: v2
name: driftlog
description: Keeps Talos Linux clusters at their declared version, one safe and recorded step at a time
type: application
version: 0.1.0
appVersion: v0.1.0
# CRD validation rules are generally available from 1.29.
kubeVersion: ">=1.29.0-0"
