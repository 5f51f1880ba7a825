# Address blocks: ipBlock peers and their exceptions, always given for both IP families.

- name: egress blocks of one address reach that pod in another namespace and nothing else
  steps:
    - apply:
        red/to-green-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - ipBlock: {cidr: "$v4(green/b)/32"}
                - ipBlock: {cidr: "$v6(green/b)/128"}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> *
            - allow red/a -> green/b

- name: egress blocks for both addresses of a neighbour reach it in both families
  steps:
    - apply:
        red/to-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - ipBlock: {cidr: "$v4(red/b)/32"}
                - ipBlock: {cidr: "$v6(red/b)/128"}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> *
            - allow red/a -> red/b

- name: an exception takes one pod out of a very wide egress block
  steps:
    - apply:
        red/not-to-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - ipBlock: {cidr: "0.0.0.0/4", except: ["$v4(red/b)/32"]}
                - ipBlock: {cidr: "f000::/4", except: ["$v6(red/b)/128"]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> red/b

- name: an exception in each family takes one pod out of the pod ranges
  steps:
    - apply:
        red/not-to-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - ipBlock: {cidr: "10.244.0.0/16", except: ["$v4(red/b)/32"]}
                - ipBlock: {cidr: "fd00:244::/32", except: ["$v6(red/b)/128"]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> red/b

- name: an exception binds only its own block, so another block can admit the address
  steps:
    - apply:
        red/blocks:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - ipBlock: {cidr: "0.0.0.0/4", except: ["$v4(red/b)/32"]}
                - ipBlock: {cidr: "f000::/4", except: ["$v6(red/b)/128"]}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> red/b
    - apply:
        red/blocks:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - ipBlock: {cidr: "$v4(red/b)/32"}
                - ipBlock: {cidr: "$v6(red/b)/128"}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny red/a -> *
            - allow red/a -> red/b
    - apply:
        red/not-to-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Egress]
          egress:
            - to:
                - ipBlock: {cidr: "0.0.0.0/4", except: ["$v4(red/b)/32"]}
                - ipBlock: {cidr: "f000::/4", except: ["$v6(red/b)/128"]}
      expect:
        - ports: [TCP/80]
          verdicts: []

- name: ingress blocks of one address admit that pod and no other
  steps:
    - apply:
        red/from-b:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - ipBlock: {cidr: "$v4(red/b)/32"}
                - ipBlock: {cidr: "$v6(red/b)/128"}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow red/b -> red/a

- name: each of several blocks in an ingress rule admits its address
  steps:
    - apply:
        red/from-b-and-c:
          podSelector: {matchLabels: {pod: a}}
          policyTypes: [Ingress]
          ingress:
            - from:
                - ipBlock: {cidr: "$v4(red/b)/32"}
                - ipBlock: {cidr: "$v6(red/b)/128"}
                - ipBlock: {cidr: "$v4(red/c)/32"}
                - ipBlock: {cidr: "$v6(red/c)/128"}
      expect:
        - ports: [TCP/80]
          verdicts:
            - deny * -> red/a
            - allow red/b -> red/a
            - allow red/c -> red/a
