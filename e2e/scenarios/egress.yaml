# Egress: limits on the connections a pod opens, and how they meet the destination's ingress rules.

- name: an egress policy without rules stops only the selected pod from connecting out
  steps:
    - apply:
        red/a-stays-in: {podSelector: {matchLabels: {pod: a}}, policyTypes: [Egress]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> *

- name: a namespace that cannot connect out still answers callers from outside
  steps:
    - apply:
        red/all-stay-in: {podSelector: {}, policyTypes: [Egress]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/* -> *

- name: an egress peer singles out one pod of another namespace
  steps:
    - apply:
        red/to-green-a:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}
                  podSelector: {matchLabels: {pod: a}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> *
            - allow red/a -> green/a

- name: a NotIn expression on the name label keeps a pod away from one namespace
  steps:
    - apply:
        red/not-to-green:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - namespaceSelector:
                    matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [green]}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> green/*

- name: a destination's ingress rule does not override the source's egress policy
  steps:
    - apply:
        red/to-green-a:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}
                  podSelector: {matchLabels: {pod: a}}
        green/a-from-red-a:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: red}}
                  podSelector: {matchLabels: {pod: a}}
        green/b-from-red-a:
          podSelector: {matchLabels: {pod: b}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: red}}
                  podSelector: {matchLabels: {pod: a}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> *
            - deny * -> green/a
            - deny * -> green/b
            - allow red/a -> green/a

- name: an empty egress rule in one policy lifts the port limit of another
  steps:
    - apply:
        red/only-to-80:
          podSelector: {}
          policyTypes: [Egress]
          egress:
            - ports: [{port: 80}]
      expect:
        - ports: [TCP/80]
          verdicts: []
        - ports: [TCP/81]
          verdicts:
            - deny red/* -> *
    - apply:
        red/anywhere: {podSelector: {}, policyTypes: [Egress], egress: [{}]}
      expect:
        - ports: [TCP/80, TCP/81]
          verdicts: []

- name: an egress rule with a pod selector and a port reaches only labelled neighbours on that port
  steps:
    - labelPods: {red/a: {pod: a, tier: backend}}
      apply:
        red/to-backends:
          podSelector: {matchLabels: {pod: c}}
          policyTypes: [Egress]
          egress:
            - to: [{podSelector: {matchLabels: {tier: backend}}}]
              ports: [{protocol: TCP, port: 80}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/c -> *
            - allow red/c -> red/a
        - ports: [TCP/81]
          verdicts:
            - deny red/c -> *
