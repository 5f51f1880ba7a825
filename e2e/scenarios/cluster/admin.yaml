# The Admin tier: within a policy, the first rule that matches decides. Each policy has rules for all traffic
# with one namespace, rules that close ports for gold, and rules that leave only some ports open for a third.
# No other tier has a policy here, so what is passed is allowed.

- name: the first matching admin egress rule decides for TCP
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 6
          subject: &red {namespaces: {matchLabels: {kubernetes.io/metadata.name: red}}}
          egress:
            - &accept-to-green
              action: Accept
              to: [&green {namespaces: {matchLabels: {kubernetes.io/metadata.name: green}}}]
            - &deny-to-green {action: Deny, to: [*green]}
            - &pass-to-green {action: Pass, to: [*green]}
            - &deny-to-gold-tcp80
              action: Deny
              to: [&gold {namespaces: {matchLabels: {kubernetes.io/metadata.name: gold}}}]
              protocols: [{tcp: {destinationPort: {number: 80}}}]
            - &pass-to-gold-tcp80
              action: Pass
              to: [*gold]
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
          tier: Admin
          priority: 6
          subject: *red
          egress: [*deny-to-green, *accept-to-green, *pass-to-green, *deny-to-gold-tcp80, *pass-to-gold-tcp80,
                   *accept-to-blue-tcp81, *deny-to-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny red/* -> green/*, deny red/* -> gold/*, deny red/* -> blue/*]}
        - {ports: [TCP/81], verdicts: [deny red/* -> green/*]}
    # The Pass for green moves to the top.
    - apply:
        ordered:
          tier: Admin
          priority: 6
          subject: *red
          egress: [*pass-to-green, *accept-to-green, *deny-to-green, *deny-to-gold-tcp80, *pass-to-gold-tcp80,
                   *accept-to-blue-tcp81, *deny-to-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny red/* -> gold/*, deny red/* -> blue/*]}
        - {ports: [TCP/81], verdicts: []}
    # The Pass for gold moves ahead of its Deny.
    - apply:
        ordered:
          tier: Admin
          priority: 6
          subject: *red
          egress: [*pass-to-green, *accept-to-green, *deny-to-green, *pass-to-gold-tcp80, *deny-to-gold-tcp80,
                   *accept-to-blue-tcp81, *deny-to-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny red/* -> blue/*]}
        - {ports: [TCP/81], verdicts: []}

- name: the first matching admin egress rule decides for UDP
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 7
          subject: *blue
          egress:
            - *accept-to-green
            - *deny-to-green
            - *pass-to-green
            - &deny-to-gold-udp81
              action: Deny
              to: [*gold]
              protocols: [{udp: {destinationPort: {number: 81}}}]
            - &pass-to-gold-udp81
              action: Pass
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
          tier: Admin
          priority: 7
          subject: *blue
          egress: [*deny-to-green, *accept-to-green, *pass-to-green, *deny-to-gold-udp81, *pass-to-gold-udp81,
                   *accept-to-red-udp80, *deny-to-red]
      expect:
        - {ports: [UDP/80], verdicts: [deny blue/* -> green/*]}
        - {ports: [UDP/81], verdicts: [deny blue/* -> green/*, deny blue/* -> gold/*, deny blue/* -> red/*]}
    # The Pass for green moves to the top.
    - apply:
        ordered:
          tier: Admin
          priority: 7
          subject: *blue
          egress: [*pass-to-green, *accept-to-green, *deny-to-green, *deny-to-gold-udp81, *pass-to-gold-udp81,
                   *accept-to-red-udp80, *deny-to-red]
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny blue/* -> gold/*, deny blue/* -> red/*]}
    # The Pass for gold moves ahead of its Deny.
    - apply:
        ordered:
          tier: Admin
          priority: 7
          subject: *blue
          egress: [*pass-to-green, *accept-to-green, *deny-to-green, *pass-to-gold-udp81, *deny-to-gold-udp81,
                   *accept-to-red-udp80, *deny-to-red]
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny blue/* -> red/*]}

- name: the first matching admin egress rule decides for SCTP
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 8
          subject: *green
          egress:
            - &accept-to-red {action: Accept, to: [*red]}
            - *deny-to-red
            - &pass-to-red {action: Pass, to: [*red]}
            - &deny-to-gold-sctp80
              action: Deny
              to: [*gold]
              protocols: [{sctp: {destinationPort: {number: 80}}}]
            - &pass-to-gold-sctp80
              action: Pass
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
          tier: Admin
          priority: 8
          subject: *green
          egress: [*deny-to-red, *accept-to-red, *pass-to-red, *deny-to-gold-sctp80, *pass-to-gold-sctp80,
                   *accept-to-blue-sctp80, *deny-to-blue]
      expect:
        - {ports: [SCTP/80], verdicts: [deny green/* -> red/*, deny green/* -> gold/*]}
        - {ports: [SCTP/81], verdicts: [deny green/* -> red/*, deny green/* -> blue/*]}
    # The Pass for red moves to the top.
    - apply:
        ordered:
          tier: Admin
          priority: 8
          subject: *green
          egress: [*pass-to-red, *accept-to-red, *deny-to-red, *deny-to-gold-sctp80, *pass-to-gold-sctp80,
                   *accept-to-blue-sctp80, *deny-to-blue]
      expect:
        - {ports: [SCTP/80], verdicts: [deny green/* -> gold/*]}
        - {ports: [SCTP/81], verdicts: [deny green/* -> blue/*]}
    # The Pass for gold moves ahead of its Deny.
    - apply:
        ordered:
          tier: Admin
          priority: 8
          subject: *green
          egress: [*pass-to-red, *accept-to-red, *deny-to-red, *pass-to-gold-sctp80, *deny-to-gold-sctp80,
                   *accept-to-blue-sctp80, *deny-to-blue]
      expect:
        - {ports: [SCTP/80], verdicts: []}
        - {ports: [SCTP/81], verdicts: [deny green/* -> blue/*]}

- name: the first matching admin ingress rule decides for TCP
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 3
          subject: *red
          ingress:
            - &accept-from-green {action: Accept, from: [*green]}
            - &deny-from-green {action: Deny, from: [*green]}
            - &pass-from-green {action: Pass, from: [*green]}
            - &deny-from-gold-tcp80
              action: Deny
              from: [*gold]
              protocols: [{tcp: {destinationPort: {number: 80}}}]
            - &pass-from-gold-tcp80
              action: Pass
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
          tier: Admin
          priority: 3
          subject: *red
          ingress: [*deny-from-green, *accept-from-green, *pass-from-green, *deny-from-gold-tcp80,
                    *pass-from-gold-tcp80, *accept-from-blue-tcp80, *deny-from-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny green/* -> red/*, deny gold/* -> red/*]}
        - {ports: [TCP/81], verdicts: [deny green/* -> red/*, deny blue/* -> red/*]}
    # The Pass for green moves to the top.
    - apply:
        ordered:
          tier: Admin
          priority: 3
          subject: *red
          ingress: [*pass-from-green, *accept-from-green, *deny-from-green, *deny-from-gold-tcp80,
                    *pass-from-gold-tcp80, *accept-from-blue-tcp80, *deny-from-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny gold/* -> red/*]}
        - {ports: [TCP/81], verdicts: [deny blue/* -> red/*]}
    # The Pass for gold moves ahead of its Deny.
    - apply:
        ordered:
          tier: Admin
          priority: 3
          subject: *red
          ingress: [*pass-from-green, *accept-from-green, *deny-from-green, *pass-from-gold-tcp80,
                    *deny-from-gold-tcp80, *accept-from-blue-tcp80, *deny-from-blue]
      expect:
        - {ports: [TCP/80], verdicts: []}
        - {ports: [TCP/81], verdicts: [deny blue/* -> red/*]}

- name: the first matching admin ingress rule decides for UDP
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 4
          subject: *blue
          ingress:
            - *accept-from-green
            - *deny-from-green
            - *pass-from-green
            - &deny-from-gold-udp81
              action: Deny
              from: [*gold]
              protocols: [{udp: {destinationPort: {number: 81}}}]
            - &pass-from-gold-udp81
              action: Pass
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
          tier: Admin
          priority: 4
          subject: *blue
          ingress: [*deny-from-green, *accept-from-green, *pass-from-green, *deny-from-gold-udp81,
                    *pass-from-gold-udp81, *accept-from-red-udp80, *deny-from-red]
      expect:
        - {ports: [UDP/80], verdicts: [deny green/* -> blue/*]}
        - {ports: [UDP/81], verdicts: [deny green/* -> blue/*, deny gold/* -> blue/*, deny red/* -> blue/*]}
    # The Pass for green moves to the top.
    - apply:
        ordered:
          tier: Admin
          priority: 4
          subject: *blue
          ingress: [*pass-from-green, *accept-from-green, *deny-from-green, *deny-from-gold-udp81,
                    *pass-from-gold-udp81, *accept-from-red-udp80, *deny-from-red]
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny gold/* -> blue/*, deny red/* -> blue/*]}
    # The Pass for gold moves ahead of its Deny.
    - apply:
        ordered:
          tier: Admin
          priority: 4
          subject: *blue
          ingress: [*pass-from-green, *accept-from-green, *deny-from-green, *pass-from-gold-udp81,
                    *deny-from-gold-udp81, *accept-from-red-udp80, *deny-from-red]
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny red/* -> blue/*]}

- name: the first matching admin ingress rule decides for SCTP
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 5
          subject: *green
          ingress:
            - &accept-from-red {action: Accept, from: [*red]}
            - *deny-from-red
            - &pass-from-red {action: Pass, from: [*red]}
            - &deny-from-gold-sctp80
              action: Deny
              from: [*gold]
              protocols: [{sctp: {destinationPort: {number: 80}}}]
            - &pass-from-gold-sctp80
              action: Pass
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
          tier: Admin
          priority: 5
          subject: *green
          ingress: [*deny-from-red, *accept-from-red, *pass-from-red, *deny-from-gold-sctp80,
                    *pass-from-gold-sctp80, *accept-from-blue-sctp80, *deny-from-blue]
      expect:
        - {ports: [SCTP/80], verdicts: [deny red/* -> green/*, deny gold/* -> green/*]}
        - {ports: [SCTP/81], verdicts: [deny red/* -> green/*, deny blue/* -> green/*]}
    # The Pass for red moves to the top.
    - apply:
        ordered:
          tier: Admin
          priority: 5
          subject: *green
          ingress: [*pass-from-red, *accept-from-red, *deny-from-red, *deny-from-gold-sctp80,
                    *pass-from-gold-sctp80, *accept-from-blue-sctp80, *deny-from-blue]
      expect:
        - {ports: [SCTP/80], verdicts: [deny gold/* -> green/*]}
        - {ports: [SCTP/81], verdicts: [deny blue/* -> green/*]}
    # The Pass for gold moves ahead of its Deny.
    - apply:
        ordered:
          tier: Admin
          priority: 5
          subject: *green
          ingress: [*pass-from-red, *accept-from-red, *deny-from-red, *pass-from-gold-sctp80,
                    *deny-from-gold-sctp80, *accept-from-blue-sctp80, *deny-from-blue]
      expect:
        - {ports: [SCTP/80], verdicts: []}
        - {ports: [SCTP/81], verdicts: [deny blue/* -> green/*]}

- name: one admin policy orders both directions for all three protocols
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 15
          subject: *red
          ingress:
            - *accept-from-green
            - *deny-from-green
            - *pass-from-green
            - &deny-from-gold-mix
              action: Deny
              from: [*gold]
              protocols: [{tcp: {destinationPort: {number: 80}}}, {udp: {destinationPort: {number: 80}}},
                          {sctp: {destinationPort: {number: 80}}}]
            - &pass-from-gold-mix
              action: Pass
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
            - *pass-to-green
            - &deny-to-gold-mix
              action: Deny
              to: [*gold]
              protocols: [{tcp: {destinationPort: {number: 80}}}, {udp: {destinationPort: {number: 80}}},
                          {sctp: {destinationPort: {number: 80}}}]
            - &pass-to-gold-mix
              action: Pass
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
          tier: Admin
          priority: 15
          subject: *red
          ingress: [*deny-from-green, *accept-from-green, *pass-from-green, *deny-from-gold-mix,
                    *pass-from-gold-mix, *accept-from-blue-mix, *deny-from-blue]
          egress: [*deny-to-green, *accept-to-green, *pass-to-green, *deny-to-gold-mix, *pass-to-gold-mix,
                   *accept-to-blue-mix, *deny-to-blue]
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
    # The Pass for green moves to the top.
    - apply:
        ordered:
          tier: Admin
          priority: 15
          subject: *red
          ingress: [*pass-from-green, *accept-from-green, *deny-from-green, *deny-from-gold-mix,
                    *pass-from-gold-mix, *accept-from-blue-mix, *deny-from-blue]
          egress: [*pass-to-green, *accept-to-green, *deny-to-green, *deny-to-gold-mix, *pass-to-gold-mix,
                   *accept-to-blue-mix, *deny-to-blue]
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
    # The Pass for gold moves ahead of its Deny.
    - apply:
        ordered:
          tier: Admin
          priority: 15
          subject: *red
          ingress: [*pass-from-green, *accept-from-green, *deny-from-green, *pass-from-gold-mix,
                    *deny-from-gold-mix, *accept-from-blue-mix, *deny-from-blue]
          egress: [*pass-to-green, *accept-to-green, *deny-to-green, *pass-to-gold-mix, *deny-to-gold-mix,
                   *accept-to-blue-mix, *deny-to-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny red/* -> blue/*]}
        - {ports: [TCP/81], verdicts: [deny blue/* -> red/*]}
        - {ports: [UDP/80, SCTP/81], verdicts: [deny blue/* -> red/*, deny red/* -> blue/*]}
        - {ports: [UDP/81, SCTP/80], verdicts: []}

- name: an admin egress rule accepts a TCP port by name
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 6
          subject: *red
          egress: [*accept-to-green, *deny-to-green, *pass-to-green, *deny-to-gold-tcp80, *pass-to-gold-tcp80,
                   *accept-to-blue-tcp81, *deny-to-blue]
      expect:
        - {ports: [TCP/80], verdicts: [deny red/* -> gold/*, deny red/* -> blue/*]}
        - {ports: [TCP/81], verdicts: []}
    # The Accept for blue now names its port, which moves it from 81 to 80.
    - apply:
        ordered:
          tier: Admin
          priority: 6
          subject: *red
          egress:
            - *accept-to-green
            - *deny-to-green
            - *pass-to-green
            - *deny-to-gold-tcp80
            - *pass-to-gold-tcp80
            - {action: Accept, to: [*blue], protocols: [{destinationNamedPort: tcp-80}]}
            - *deny-to-blue
      expect:
        - {ports: [TCP/80], verdicts: [deny red/* -> gold/*]}
        - {ports: [TCP/81], verdicts: [deny red/* -> blue/*]}

- name: an admin ingress rule accepts a UDP port by name
  steps:
    - apply:
        ordered:
          tier: Admin
          priority: 4
          subject: *blue
          ingress: [*accept-from-green, *deny-from-green, *pass-from-green, *deny-from-gold-udp81,
                    *pass-from-gold-udp81, *accept-from-red-udp80, *deny-from-red]
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny gold/* -> blue/*, deny red/* -> blue/*]}
    # The Accept for red now names its port.
    - apply:
        ordered:
          tier: Admin
          priority: 4
          subject: *blue
          ingress:
            - *accept-from-green
            - *deny-from-green
            - *pass-from-green
            - *deny-from-gold-udp81
            - *pass-from-gold-udp81
            - action: Accept
              from: [*red]
              protocols: [{destinationNamedPort: udp-80}]
            - *deny-from-red
      expect:
        - {ports: [UDP/80], verdicts: []}
        - {ports: [UDP/81], verdicts: [deny gold/* -> blue/*, deny red/* -> blue/*]}
