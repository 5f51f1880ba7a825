# The pods and Services of one node. NODE stands for its number.
apiVersion: v1
kind: Pod
metadata: {name: server-NODE, labels: {role: server, name: server-NODE}}
spec:
  nodeName: node-NODE
  containers:
    - name: main
      image: localhost/busybox:test
      command: [sh, -c, "httpd -p 8081 -h /www && exec httpd -f -p 8080 -h /www"]
      ports: [{containerPort: 8080, hostPort: 18080}]
      readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1, timeoutSeconds: 3}
---
apiVersion: v1
kind: Pod
metadata: {name: friend-NODE, labels: {role: friend}}
spec:
  nodeName: node-NODE
  containers: [{name: main, image: "localhost/busybox:test"}]
---
apiVersion: v1
kind: Pod
metadata: {name: stranger-NODE, labels: {role: stranger}}
spec:
  nodeName: node-NODE
  containers: [{name: main, image: "localhost/busybox:test"}]
---
# Its ports differ from the pod's, so a verdict taken before DNAT would be wrong.
apiVersion: v1
kind: Service
metadata: {name: server-NODE}
spec:
  type: NodePort
  ipFamilyPolicy: RequireDualStack
  clusterIP: 10.96.1.NODE
  clusterIPs: [10.96.1.NODE, "fd00:96::10NODE"]
  selector: {name: server-NODE}
  ports:
    - {name: shop, port: 80, targetPort: 8080, nodePort: 3000NODE}
    - {name: admin, port: 81, targetPort: 8081, nodePort: 3002NODE}
---
apiVersion: v1
kind: Service
metadata: {name: local-NODE}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  ipFamilyPolicy: RequireDualStack
  selector: {name: server-NODE}
  ports: [{port: 80, targetPort: 8080, nodePort: 3001NODE}]
