# Egress peers that match by address: networks, always given for both IP families, and nodes.

- name: an admin Deny of all networks spares only the pods and addresses accepted before it
  steps:
    - labelNamespaces: {red: {team: one}, gold: {team: two}}
      labelPods:
        red/a: {pod: a, role: front}
        red/b: {pod: b, role: front}
        gold/a: {pod: a, role: back}
        gold/b: {pod: b, role: back}
      apply:
        outbound:
          tier: Admin
          priority: 85
          subject: &front
            pods: {namespaceSelector: {matchLabels: {team: one}}, podSelector: {matchLabels: {role: front}}}
          egress:
            - &accept-back
              action: Accept
              to:
                - &back
                  pods:
                    namespaceSelector: {matchLabels: {team: two}}
                    podSelector: {matchLabels: {role: back}}
            - &deny-everywhere {action: Deny, to: [&everywhere {networks: ["0.0.0.0/0", "::/0"]}]}
      expect: &front-reaches-back
        - ports: [TCP/80, UDP/80, SCTP/80]
          verdicts: [deny red/* -> */*, allow red/c -> */*, allow red/* -> gold/a, allow red/* -> gold/b]
    - labelNamespaces: {gold: {team: three}}
      expect:
        - {ports: [TCP/80, UDP/80, SCTP/80], verdicts: [deny red/* -> */*, allow red/c -> */*]}
    - labelNamespaces: {gold: {team: two}}
      expect: *front-reaches-back
    - apply:
        outbound:
          tier: Admin
          priority: 85
          subject: *front
          egress:
            - &accept-addresses
              action: Accept
              to: [{networks: ["$v4(green/a)/32", "$v6(green/a)/128", "$v4(blue/a)/32", "$v6(blue/a)/128"]}]
            - *accept-back
            - *deny-everywhere
      expect:
        - ports: [TCP/80, UDP/80, SCTP/80]
          verdicts:
            - deny red/* -> */*
            - allow red/c -> */*
            - allow red/* -> gold/a
            - allow red/* -> gold/b
            - allow red/* -> green/a
            - allow red/* -> blue/a

- name: a baseline Deny of all networks spares only the pods and addresses accepted before it
  steps:
    - labelNamespaces: {gold: {team: two}}
      labelPods: {gold/a: {pod: a, role: back}, gold/b: {pod: b, role: back}}
      apply:
        outbound:
          tier: Baseline
          priority: 10
          subject: &red {namespaces: {matchLabels: {kubernetes.io/metadata.name: red}}}
          egress: [*accept-back, *deny-everywhere]
      expect: &red-reaches-back
        - ports: [TCP/80, UDP/80, SCTP/80]
          verdicts: [deny red/* -> */*, allow red/* -> gold/a, allow red/* -> gold/b]
    - labelNamespaces: {gold: {team: three}}
      expect:
        - {ports: [TCP/80, UDP/80, SCTP/80], verdicts: [deny red/* -> */*]}
    - labelNamespaces: {gold: {team: two}}
      expect: *red-reaches-back
    - apply:
        outbound:
          tier: Baseline
          priority: 10
          subject: *red
          egress: [*accept-addresses, *accept-back, *deny-everywhere]
      expect:
        - ports: [TCP/80, UDP/80, SCTP/80]
          verdicts:
            - deny red/* -> */*
            - allow red/* -> gold/a
            - allow red/* -> gold/b
            - allow red/* -> green/a
            - allow red/* -> blue/a

- name: admin rules accept one port of the nodes, pass another and deny the rest
  steps:
    - labelNamespaces: {red: {team: one}, gold: {team: two}}
      labelPods:
        red/a: {pod: a, role: front}
        red/b: {pod: b, role: front}
        gold/a: {pod: a, role: back}
        gold/b: {pod: b, role: back}
      apply:
        outbound:
          tier: Admin
          priority: 75
          subject: *front
          egress:
            - action: Accept
              to: [&linux {nodes: {matchLabels: {kubernetes.io/os: linux}}}]
              protocols: [{tcp: {destinationPort: {number: 80}}}]
            - {action: Pass, to: [*linux], protocols: [{udp: {destinationPort: {number: 80}}}]}
            - {action: Deny, to: [*back, *linux, *everywhere]}
      expect:
        - {ports: [TCP/80, UDP/80], verdicts: [deny red/* -> */*, allow red/c -> */*, allow red/* -> node/*]}
        - {ports: [TCP/81, UDP/81, SCTP/80], verdicts: [deny red/* -> */*, allow red/c -> */*]}

- name: baseline rules accept a range of TCP ports of the nodes and deny the rest
  steps:
    - apply:
        outbound:
          tier: Baseline
          priority: 10
          subject: *red
          egress:
            - action: Accept
              to: [*linux]
              protocols: [{tcp: {destinationPort: {range: {start: 80, end: 81}}}}]
            - {action: Deny, to: [*linux, *everywhere]}
      expect:
        - {ports: [TCP/80, TCP/81], verdicts: [deny red/* -> */*, allow red/* -> node/*]}
        - {ports: [UDP/81, SCTP/80], verdicts: [deny red/* -> */*]}
