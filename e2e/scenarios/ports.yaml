# Ports: rules limited to a port given by number or by container port name.

- name: a rule with a peer and a port admits only that peer on that port
  steps:
    - apply:
        red/green-on-81:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}}]
              ports: [{protocol: TCP, port: 81}]
      expect:
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a

- name: two policies on one pod each open their own port
  steps:
    - apply:
        red/green-on-81:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}}]
              ports: [{protocol: TCP, port: 81}]
      expect:
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
    - apply:
        red/green-on-80:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}}]
              ports: [{protocol: TCP, port: 80}]
      expect:
        - ports: [TCP/80, TCP/81]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a

- name: a port name in an ingress rule opens that port on every selected pod
  steps:
    - apply:
        red/named-81:
          podSelector: {}
          policyTypes: [Ingress]
          ingress:
            - ports: [{port: tcp-81}]
      expect:
        - ports: [TCP/81]
          verdicts: []
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/*

- name: a port name with a peer opens that port to that peer alone
  steps:
    - apply:
        red/green-on-named-80:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: green}}}]
              ports: [{protocol: TCP, port: tcp-80}]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow green/* -> red/a
        - ports: [TCP/81]
          verdicts:
            - deny * -> red/a

- name: a port name in an egress rule without peers opens that port of pods in any namespace
  steps:
    - apply:
        red/to-named-80:
          podSelector: {}
          policyTypes: [Egress]
          egress:
            - ports: [{port: tcp-80}]
      expect:
        - ports: [TCP/80]
          verdicts: []
        - ports: [TCP/81]
          verdicts:
            - deny red/* -> *
