# Isolation: which pods a policy closes, in which direction, and how policies add up.

- name: an ingress policy without rules closes every pod of its namespace to incoming traffic
  steps:
    - apply:
        red/closed: {podSelector: {}, policyTypes: [Ingress]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/*

- name: a policy of both types without rules cuts its namespace off in both directions
  steps:
    - apply:
        red/sealed: {podSelector: {}, policyTypes: [Ingress, Egress]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/*
            - deny red/* -> *

- name: a second policy reopens one pod of a closed namespace
  steps:
    - apply:
        red/closed: {podSelector: {}, policyTypes: [Ingress]}
        red/open-a:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {}, podSelector: {}}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/*
            - allow * -> red/a

- name: an empty ingress rule admits everyone on every port
  steps:
    - apply:
        red/open: {podSelector: {}, policyTypes: [Ingress], ingress: [{}]}
      expect:
        - ports: [TCP/80, TCP/81]
          verdicts: []

- name: an empty ingress rule in one policy lifts the port limit of another
  steps:
    - apply:
        red/only-80:
          podSelector: {}
          policyTypes: [Ingress]
          ingress:
            - ports: [{port: 80}]
      expect:
        - ports: [TCP/80]
          verdicts: []
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/*
    - apply:
        red/open: {podSelector: {}, policyTypes: [Ingress], ingress: [{}]}
      expect:
        - ports: [TCP/80, TCP/81]
          verdicts: []

- name: one policy limits a pod's callers and its destination ports at once
  steps:
    - apply:
        red/both-ways:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress, Egress]
          ingress:
            - from: [{podSelector: {matchLabels: {pod: b}}}]
          egress:
            - ports: [{port: 80}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow red/b -> red/a
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/a
            - allow red/b -> red/a
            - deny red/a -> *

- name: a pod closed to incoming traffic still opens connections and gets the replies
  steps:
    - apply:
        red/a-out: {podSelector: {matchLabels: {pod: a}}, policyTypes: [Egress], egress: [{}]}
      expect:
        - ports: [TCP/80]
          verdicts: []
    - apply:
        red/a-in: {podSelector: {matchLabels: {pod: a}}, policyTypes: [Ingress]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
