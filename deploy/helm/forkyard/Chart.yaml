apiVersion: v2
name: forkyard
description: Sandboxes for unreviewed code, with the API of Vercel Sandbox
type: application
version: 0.1.0
appVersion: 0.1.0
# For the `sleep` action before a pod stops.
kubeVersion: ">=1.30.0-0"
