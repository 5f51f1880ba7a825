# Updates: enforcement follows changes to policies and to the labels of pods and namespaces.

- name: removing a policy's only rule closes the pods it had left open
  steps:
    - apply:
        red/door: {podSelector: {}, policyTypes: [Ingress], ingress: [{}]}
      expect:
        - ports: [TCP/81]
          verdicts: []
    - apply:
        red/door: {podSelector: {}, policyTypes: [Ingress], ingress: []}
      expect:
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/*

- name: deleting the last policy ends isolation in both directions
  steps:
    - apply:
        red/sealed: {podSelector: {}, policyTypes: [Ingress, Egress]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/*
            - deny red/* -> *
    - delete: [red/sealed]
      expect:
        - ports: [TCP/80]
          verdicts: []

- name: a namespace is admitted once it gains the label a rule asks for
  steps:
    - apply:
        red/team-one:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {team: one}}}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
    - labelNamespaces: {green: {team: one}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a

- name: a pod is admitted once it carries all the labels a rule asks for
  steps:
    - apply:
        red/b-with-badge:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{podSelector: {matchLabels: {pod: b, badge: gold}}}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
    - labelPods: {red/b: {pod: b, badge: gold}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow red/b -> red/a

- name: a pod is closed once it gains the label a policy selects
  steps:
    - apply:
        red/quarantine: {podSelector: {matchLabels: {state: quarantined}}, policyTypes: [Ingress]}
      expect:
        - ports: [TCP/80]
          verdicts: []
    - labelPods: {red/a: {pod: a, state: quarantined}}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
