# The Service of one node's receiver. NODE stands for its number.
apiVersion: v1
kind: Service
metadata: {name: receiver-NODE, namespace: open}
spec:
  ipFamilyPolicy: RequireDualStack
  clusterIP: 10.96.2.NODE
  clusterIPs: [10.96.2.NODE, "fd00:96::20NODE"]
  selector: {role: receiver-NODE}
  ports: [{port: 71, targetPort: 7001}]
