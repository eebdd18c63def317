apiVersion: v2
name: blobbus
description: Carries what is too big for a NATS message
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
