# Protocols: a rule for one protocol opens no other, and UDP and SCTP are enforced as TCP is.

- name: a protocol without a port opens all ports of that protocol only
  steps:
    - apply:
        red/any-tcp:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - ports: [{protocol: TCP}]
      expect:
        - ports: [TCP/80, TCP/81]
          verdicts: []
        - ports: [UDP/80]
          verdicts:
            - deny * -> red/a

- name: opening a UDP port leaves the TCP port of that number closed
  steps:
    - apply:
        red/udp-81:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - ports: [{protocol: UDP, port: 81}]
      expect:
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/a
        - ports: [UDP/81]
          verdicts: []

- name: opening an SCTP port in a closed namespace leaves the TCP port of that number closed
  steps:
    - apply:
        red/closed: {podSelector: {}, policyTypes: [Ingress]}
        red/sctp-81:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - ports: [{protocol: SCTP, port: 81}]
      expect:
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/*
        - ports: [SCTP/81]
          verdicts:
            - deny * -> red/*
            - allow * -> red/a

- name: a policy that names only SCTP still closes its pod to TCP
  steps:
    - apply:
        red/sctp-80:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - ports: [{protocol: SCTP, port: 80}]
      expect:
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/a
        - ports: [SCTP/80]
          verdicts: []

- name: an ingress policy without rules closes its namespace to UDP
  steps:
    - apply:
        red/closed: {podSelector: {}, policyTypes: [Ingress]}
      expect:
        - ports: [UDP/80]
          verdicts:
            - deny * -> red/*

- name: a rule for UDP with a peer and a port admits only that peer on that port
  steps:
    - apply:
        red/green-on-81:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}}]
              ports: [{protocol: UDP, port: 81}]
      expect:
        - ports: [UDP/81]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a
        - ports: [UDP/80]
          verdicts:
            - deny * -> red/a

- name: a rule without ports admits UDP from the one pod it singles out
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
        - ports: [UDP/80]
          verdicts:
            - deny * -> red/a
            - allow green/a -> red/a

- name: an ingress policy without rules closes its namespace to SCTP
  steps:
    - apply:
        red/closed: {podSelector: {}, policyTypes: [Ingress]}
      expect:
        - ports: [SCTP/80]
          verdicts:
            - deny * -> red/*

- name: a rule for SCTP with a peer and a port admits only that peer on that port
  steps:
    - apply:
        red/green-on-81:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}}]
              ports: [{protocol: SCTP, port: 81}]
      expect:
        - ports: [SCTP/81]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a
        - ports: [SCTP/80]
          verdicts:
            - deny * -> red/a

- name: a rule without ports admits SCTP from the one pod it singles out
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
        - ports: [SCTP/80]
          verdicts:
            - deny * -> red/a
            - allow green/a -> red/a
