# Precedence between policies: by priority within a tier, then Admin, NetworkPolicy and Baseline in turn.

- name: an admin Pass hands over to a NetworkPolicy, or to the baseline when there is none
  steps:
    # The admin Deny overrides what the NetworkPolicy allows, and the NetworkPolicy denies the rest.
    - labelNamespaces: &teams {red: {team: one}, gold: {team: two}}
      apply:
        gate:
          tier: Admin
          priority: 10
          subject: &red {namespaces: {matchLabels: {team: one}}}
          ingress: [&deny-from-gold {action: Deny, from: [&gold {namespaces: {matchLabels: {team: two}}}]}]
          egress: [&deny-to-gold {action: Deny, to: [*gold]}]
        red/only-gold:
          podSelector: {}
          policyTypes: [Ingress, Egress]
          ingress: [{from: [{namespaceSelector: {matchLabels: {team: two}}}]}]
          egress: [{to: [{namespaceSelector: {matchLabels: {team: two}}}]}]
        fallback:
          tier: Baseline
          priority: 10
          subject: *red
          ingress: [*deny-from-gold]
          egress: [*deny-to-gold]
      expect:
        - {ports: [TCP/80, TCP/81], verdicts: [deny */* -> red/*, deny red/* -> */*]}
    # Ingress is passed.
    - apply:
        gate:
          tier: Admin
          priority: 10
          subject: *red
          ingress: [&pass-from-gold {action: Pass, from: [*gold]}]
          egress: [*deny-to-gold]
      expect:
        - {ports: [TCP/80, TCP/81], verdicts: [deny */* -> red/*, deny red/* -> */*, allow gold/* -> red/*]}
    # Egress is passed too.
    - apply:
        gate:
          tier: Admin
          priority: 10
          subject: *red
          ingress: [*pass-from-gold]
          egress: [{action: Pass, to: [*gold]}]
      expect:
        - ports: [TCP/80, TCP/81]
          verdicts: [deny */* -> red/*, deny red/* -> */*, allow gold/* -> red/*, allow red/* -> gold/*]
    - delete: [red/only-gold]
      expect:
        - {ports: [TCP/80, TCP/81], verdicts: [deny gold/* -> red/*, deny red/* -> gold/*]}

- name: a lower priority number puts a Pass ahead of another policy's Deny
  steps:
    - labelNamespaces: *teams
      labelPods:
        red/a: {pod: a, role: front}
        red/b: {pod: b, role: front}
        gold/a: {pod: a, role: back}
        gold/b: {pod: b, role: back}
      apply:
        block:
          tier: Admin
          priority: 50
          subject: &front
            pods: {namespaceSelector: {matchLabels: {team: one}}, podSelector: {matchLabels: {role: front}}}
          ingress:
            - action: Deny
              from:
                - &back
                  pods:
                    namespaceSelector: {matchLabels: {team: two}}
                    podSelector: {matchLabels: {role: back}}
          egress: [{action: Deny, to: [*back]}]
        delegate:
          tier: Admin
          priority: 60
          subject: *front
          ingress: [&pass-from-back {action: Pass, from: [*back]}]
          egress: [&pass-to-back {action: Pass, to: [*back]}]
        fallback:
          tier: Baseline
          priority: 10
          subject: *front
          ingress: [{action: Accept, from: [*back]}]
          egress: [{action: Accept, to: [*back]}]
      expect:
        - ports: [TCP/80, TCP/81]
          verdicts:
            - deny gold/* -> red/*
            - deny red/* -> gold/*
            - allow */c -> */*
            - allow */* -> */c
    - apply:
        delegate:
          tier: Admin
          priority: 40
          subject: *front
          ingress: [*pass-from-back]
          egress: [*pass-to-back]
      expect:
        - {ports: [TCP/80, TCP/81], verdicts: []}
