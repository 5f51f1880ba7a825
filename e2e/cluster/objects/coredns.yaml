# CoreDNS as a cluster has it, on node-1. PROGRAM stands for the path of its binary.
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns}
data:
  Corefile: |
    . {
      hosts {
        172.30.0.201 api.example.com
        fd00:30::201 api.example.com
        172.30.0.202 other.example.com
        fd00:30::202 other.example.com
      }
      template IN ANY cluster.local {
        rcode NXDOMAIN
      }
    }
---
apiVersion: v1
kind: Pod
metadata: {name: coredns, labels: {k8s-app: kube-dns}}
spec:
  nodeName: node-1
  terminationGracePeriodSeconds: 0
  automountServiceAccountToken: false
  volumes: [{name: program, hostPath: {path: PROGRAM}}, {name: config, configMap: {name: coredns}}]
  containers:
    - name: main
      image: localhost/busybox:test
      command: [/coredns, -conf, /config/Corefile]
      volumeMounts: [{name: program, mountPath: /coredns}, {name: config, mountPath: /config}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns}
spec:
  ipFamilyPolicy: RequireDualStack
  clusterIP: 10.96.0.10
  clusterIPs: [10.96.0.10, "fd00:96::10"]
  selector: {k8s-app: kube-dns}
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53, protocol: TCP}]
