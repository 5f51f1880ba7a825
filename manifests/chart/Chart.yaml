apiVersion: v2
name: podfence
description: Enforces Kubernetes NetworkPolicy with nftables
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [networkpolicy, nftables, k3s, kind]
