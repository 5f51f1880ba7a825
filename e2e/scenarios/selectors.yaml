# Selectors: how pod and namespace selectors, alone and combined, pick the peers of an ingress rule.

- name: a lone pod selector matches only in the policy's own namespace
  steps:
    - apply:
        red/only-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{podSelector: {matchLabels: {pod: b}}}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow red/b -> red/a

- name: an In expression picks peer pods
  steps:
    - apply:
        red/only-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{podSelector: {matchExpressions: [{key: pod, operator: In, values: [b]}]}}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow red/b -> red/a

- name: two pod selectors in one rule each admit their pods
  steps:
    - apply:
        red/b-or-c:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - podSelector: {matchLabels: {pod: b}}
                - podSelector: {matchLabels: {pod: c}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow red/b -> red/a
            - allow red/c -> red/a

- name: an empty pod selector admits the policy's own namespace and no other
  steps:
    - apply:
        red/neighbours:
          podSelector: {}
          policyTypes: [Ingress]
          ingress:
            - from: [{podSelector: {}}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/*
            - allow red/* -> red/*

- name: an empty namespace selector admits the pods of every namespace
  steps:
    - apply:
        red/any-namespace:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {}}]
      expect:
        - ports: [TCP/80]
          verdicts: []

- name: selecting another namespace by label shuts out the policy's own
  steps:
    - labelNamespaces: {green: {team: one}, blue: {team: two}}
      apply:
        red/team-one:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {team: one}}}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a

- name: the automatic name label picks a peer namespace
  steps:
    - apply:
        red/only-green:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a

- name: an In expression picks peer namespaces
  steps:
    - apply:
        red/only-green:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - namespaceSelector:
                    matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [green]}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a

- name: a namespace selector and a pod selector in separate peers admit whoever matches either
  steps:
    - apply:
        red/outsiders-or-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - namespaceSelector:
                    matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [red]}]
                - podSelector: {matchLabels: {pod: b}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/c -> red/a

- name: a namespace selector and a pod selector in one peer admit only whoever matches both
  steps:
    - apply:
        red/outside-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - namespaceSelector:
                    matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [red]}]
                  podSelector: {matchLabels: {pod: b}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow green/b -> red/a
            - allow blue/b -> red/a

- name: expressions in one peer pick several pods in each of several namespaces
  steps:
    - apply:
        red/outside-b-and-c:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - namespaceSelector:
                    matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [red]}]
                  podSelector: {matchExpressions: [{key: pod, operator: In, values: [b, c]}]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/* -> red/a
            - deny */a -> red/a

- name: one peer singles out one pod of another namespace
  steps:
    - apply:
        red/only-green-a:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}
                  podSelector: {matchLabels: {pod: a}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow green/a -> red/a
