# The Baseline tier: within a policy, the first rule that matches decides. Each policy has rules for all
# traffic with one namespace, a rule that closes ports for gold, and rules that leave only some ports open for
# a third.

- name: the first matching baseline egress rule decides for TCP
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: &red {namespaces: {matchLabels: {kubernetes.io/metadata.name: red}}}
          egress:
            - &accept-to-green
              action: Accept
              to: [&green {namespaces: {matchLabels: {kubernetes.io/metadata.name: green}}}]
            - &deny-to-green {action: Deny, to: [*green]}
            - &deny-to-gold-tcp80
              action: Deny
              to: [&gold {namespaces: {matchLabels: {kubernetes.io/metadata.name: gold}}}]
              protocols: [{tcp: {destinationPort: {number: 80}}}]
            - &accept-to-blue-tcp81
              action: Accept
              to: [&blue {namespaces: {matchLabels: {kubernetes.io/metadata.name: blue}}}]
              protocols: [{tcp: {destinationPort: {number: 81}}}]
            - &deny-to-blue {action: Deny, to: [*blue]}
      expect:
        - {ports: [TCP/80], verdicts: [deny red/* -> gold/*, deny red/* -> blue/*]}
        - {ports: [TCP/81], verdicts: []}
    # The Deny for green moves to the top.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *red
          egress: [*deny-to-green, *accept-to-green, *deny-to-gold-tcp80, *accept-to-blue-tcp81,
                   *deny-to-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny red/* -> green/*, deny red/* -> gold/*, deny red/* -> blue/*]}
        - {ports: [TCP/81], verdicts: [deny red/* -> green/*]}

- name: the first matching baseline egress rule decides for UDP
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *blue
          egress:
            - *accept-to-green
            - *deny-to-green
            - &deny-to-gold-udp81
              action: Deny
              to: [*gold]
              protocols: [{udp: {destinationPort: {number: 81}}}]
            - &accept-to-red-udp80
              action: Accept
              to: [*red]
              protocols: [{udp: {destinationPort: {number: 80}}}]
            - &deny-to-red {action: Deny, to: [*red]}
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny blue/* -> gold/*, deny blue/* -> red/*]}
    # The Deny for green moves to the top.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *blue
          egress: [*deny-to-green, *accept-to-green, *deny-to-gold-udp81, *accept-to-red-udp80, *deny-to-red]
      expect:
        - {ports: [UDP/80], verdicts: [deny blue/* -> green/*]}
        - {ports: [UDP/81], verdicts: [deny blue/* -> green/*, deny blue/* -> gold/*, deny blue/* -> red/*]}

- name: the first matching baseline egress rule decides for SCTP
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *green
          egress:
            - &accept-to-red {action: Accept, to: [*red]}
            - *deny-to-red
            - &deny-to-gold-sctp80
              action: Deny
              to: [*gold]
              protocols: [{sctp: {destinationPort: {number: 80}}}]
            - &accept-to-blue-sctp80
              action: Accept
              to: [*blue]
              protocols: [{sctp: {destinationPort: {number: 80}}}]
            - *deny-to-blue
      expect:
        - {ports: [SCTP/80], verdicts: [deny green/* -> gold/*]}
        - {ports: [SCTP/81], verdicts: [deny green/* -> blue/*]}
    # The Deny for red moves to the top.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *green
          egress: [*deny-to-red, *accept-to-red, *deny-to-gold-sctp80, *accept-to-blue-sctp80, *deny-to-blue]
      expect:
        - {ports: [SCTP/80], verdicts: [deny green/* -> red/*, deny green/* -> gold/*]}
        - {ports: [SCTP/81], verdicts: [deny green/* -> red/*, deny green/* -> blue/*]}

- name: the first matching baseline ingress rule decides for TCP
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *red
          ingress:
            - &accept-from-green {action: Accept, from: [*green]}
            - &deny-from-green {action: Deny, from: [*green]}
            - &deny-from-gold-tcp80
              action: Deny
              from: [*gold]
              protocols: [{tcp: {destinationPort: {number: 80}}}]
            - &accept-from-blue-tcp80
              action: Accept
              from: [*blue]
              protocols: [{tcp: {destinationPort: {number: 80}}}]
            - &deny-from-blue {action: Deny, from: [*blue]}
      expect:
        - {ports: [TCP/80], verdicts: [deny gold/* -> red/*]}
        - {ports: [TCP/81], verdicts: [deny blue/* -> red/*]}
    # The Deny for green moves to the top.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *red
          ingress: [*deny-from-green, *accept-from-green, *deny-from-gold-tcp80, *accept-from-blue-tcp80,
                    *deny-from-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny green/* -> red/*, deny gold/* -> red/*]}
        - {ports: [TCP/81], verdicts: [deny green/* -> red/*, deny blue/* -> red/*]}

- name: the first matching baseline ingress rule decides for UDP
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *blue
          ingress:
            - *accept-from-green
            - *deny-from-green
            - &deny-from-gold-udp81
              action: Deny
              from: [*gold]
              protocols: [{udp: {destinationPort: {number: 81}}}]
            - &accept-from-red-udp80
              action: Accept
              from: [*red]
              protocols: [{udp: {destinationPort: {number: 80}}}]
            - &deny-from-red {action: Deny, from: [*red]}
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny gold/* -> blue/*, deny red/* -> blue/*]}
    # The Deny for green moves to the top.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *blue
          ingress: [*deny-from-green, *accept-from-green, *deny-from-gold-udp81, *accept-from-red-udp80,
                    *deny-from-red]
      expect:
        - {ports: [UDP/80], verdicts: [deny green/* -> blue/*]}
        - {ports: [UDP/81], verdicts: [deny green/* -> blue/*, deny gold/* -> blue/*, deny red/* -> blue/*]}

- name: the first matching baseline ingress rule decides for SCTP
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *green
          ingress:
            - &accept-from-red {action: Accept, from: [*red]}
            - *deny-from-red
            - &deny-from-gold-sctp80
              action: Deny
              from: [*gold]
              protocols: [{sctp: {destinationPort: {number: 80}}}]
            - &accept-from-blue-sctp80
              action: Accept
              from: [*blue]
              protocols: [{sctp: {destinationPort: {number: 80}}}]
            - *deny-from-blue
      expect:
        - {ports: [SCTP/80], verdicts: [deny gold/* -> green/*]}
        - {ports: [SCTP/81], verdicts: [deny blue/* -> green/*]}
    # The Deny for red moves to the top.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *green
          ingress: [*deny-from-red, *accept-from-red, *deny-from-gold-sctp80, *accept-from-blue-sctp80,
                    *deny-from-blue]
      expect:
        - {ports: [SCTP/80], verdicts: [deny red/* -> green/*, deny gold/* -> green/*]}
        - {ports: [SCTP/81], verdicts: [deny red/* -> green/*, deny blue/* -> green/*]}

- name: one baseline policy orders both directions for all three protocols
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *red
          ingress:
            - *accept-from-green
            - *deny-from-green
            - &deny-from-gold-mix
              action: Deny
              from: [*gold]
              protocols: [{tcp: {destinationPort: {number: 80}}}, {udp: {destinationPort: {number: 80}}},
                          {sctp: {destinationPort: {number: 80}}}]
            - &accept-from-blue-mix
              action: Accept
              from: [*blue]
              protocols: [{tcp: {destinationPort: {number: 80}}}, {udp: {destinationPort: {number: 81}}},
                          {sctp: {destinationPort: {number: 80}}}]
            - *deny-from-blue
          egress:
            - *accept-to-green
            - *deny-to-green
            - &deny-to-gold-mix
              action: Deny
              to: [*gold]
              protocols: [{tcp: {destinationPort: {number: 80}}}, {udp: {destinationPort: {number: 80}}},
                          {sctp: {destinationPort: {number: 80}}}]
            - &accept-to-blue-mix
              action: Accept
              to: [*blue]
              protocols: [{tcp: {destinationPort: {number: 81}}}, {udp: {destinationPort: {number: 81}}},
                          {sctp: {destinationPort: {number: 80}}}]
            - *deny-to-blue
      expect:
        - {ports: [TCP/80], verdicts: [deny gold/* -> red/*, deny red/* -> gold/*, deny red/* -> blue/*]}
        - {ports: [TCP/81], verdicts: [deny blue/* -> red/*]}
        - ports: [UDP/80]
          verdicts:
            - deny gold/* -> red/*
            - deny blue/* -> red/*
            - deny red/* -> gold/*
            - deny red/* -> blue/*
        - {ports: [UDP/81], verdicts: []}
        - {ports: [SCTP/80], verdicts: [deny gold/* -> red/*, deny red/* -> gold/*]}
        - {ports: [SCTP/81], verdicts: [deny blue/* -> red/*, deny red/* -> blue/*]}
    # The Deny for green moves to the top.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *red
          ingress: [*deny-from-green, *accept-from-green, *deny-from-gold-mix, *accept-from-blue-mix,
                    *deny-from-blue]
          egress: [*deny-to-green, *accept-to-green, *deny-to-gold-mix, *accept-to-blue-mix, *deny-to-blue]
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny green/* -> red/*
            - deny gold/* -> red/*
            - deny red/* -> green/*
            - deny red/* -> gold/*
            - deny red/* -> blue/*
        - {ports: [TCP/81], verdicts: [deny green/* -> red/*, deny blue/* -> red/*, deny red/* -> green/*]}
        - ports: [UDP/80]
          verdicts:
            - deny green/* -> red/*
            - deny gold/* -> red/*
            - deny blue/* -> red/*
            - deny red/* -> green/*
            - deny red/* -> gold/*
            - deny red/* -> blue/*
        - {ports: [UDP/81], verdicts: [deny green/* -> red/*, deny red/* -> green/*]}
        - ports: [SCTP/80]
          verdicts:
            - deny green/* -> red/*
            - deny gold/* -> red/*
            - deny red/* -> green/*
            - deny red/* -> gold/*
        - ports: [SCTP/81]
          verdicts:
            - deny green/* -> red/*
            - deny blue/* -> red/*
            - deny red/* -> green/*
            - deny red/* -> blue/*

- name: a baseline egress rule accepts a UDP port by name
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *blue
          egress: [*accept-to-green, *deny-to-green, *deny-to-gold-udp81, *accept-to-red-udp80, *deny-to-red]
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny blue/* -> gold/*, deny blue/* -> red/*]}
    # The Accept for red now names its port.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *blue
          egress:
            - *accept-to-green
            - *deny-to-green
            - *deny-to-gold-udp81
            - {action: Accept, to: [*red], protocols: [{destinationNamedPort: udp-80}]}
            - *deny-to-red
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny blue/* -> gold/*, deny blue/* -> red/*]}

- name: a baseline ingress rule accepts a TCP port by name
  steps:
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *red
          ingress: [*accept-from-green, *deny-from-green, *deny-from-gold-tcp80, *accept-from-blue-tcp80,
                    *deny-from-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny gold/* -> red/*]}
        - {ports: [TCP/81], verdicts: [deny blue/* -> red/*]}
    # The Accept for blue now names its port.
    - apply:
        ordered:
          tier: Baseline
          priority: 10
          subject: *red
          ingress:
            - *accept-from-green
            - *deny-from-green
            - *deny-from-gold-tcp80
            - action: Accept
              from: [*blue]
              protocols: [{destinationNamedPort: tcp-80}]
            - *deny-from-blue
      expect:
        - {ports: [TCP/80], verdicts: [deny gold/* -> red/*]}
        - {ports: [TCP/81], verdicts: [deny blue/* -> red/*]}
