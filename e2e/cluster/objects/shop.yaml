# An application to lock down. FOLDER stands for that of talk's logs.
apiVersion: v1
kind: Pod
metadata: {name: db, labels: {app: db}}
spec:
  nodeName: node-2
  terminationGracePeriodSeconds: 0
  volumes: [{name: talk, hostPath: {path: FOLDER}}]
  containers:
    - name: main
      image: localhost/busybox:test
      command: [talk, listen, /talk, "5432", "5433"]
      volumeMounts: [{name: talk, mountPath: /talk}]
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  clusterIP: 10.96.0.54
  selector: {app: db}
  ports: [{name: sql, port: 5432}, {name: reports, port: 5433}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: 30080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeName: node-1
      terminationGracePeriodSeconds: 0
      dnsPolicy: None
      dnsConfig: {nameservers: [10.96.0.10]}
      volumes: [{name: talk, hostPath: {path: FOLDER}}]
      containers:
        - name: main
          image: localhost/busybox:test
          volumeMounts: [{name: talk, mountPath: /talk}]
          # Once the shop works, it opens its one connection to the database, and keeps calling an outside name.
          command:
            - sh
            - -c
            - |
              httpd -p 8080 -h /www
              for _ in $(seq 300); do
                [ "$(connect-musl 4 10.96.0.54 5432)$(connect-musl 4 api.example.com 80)" = openopen ] && break
                sleep 0.2
              done
              talk stream /talk pool 10.96.0.54:5432 &
              for _ in $(seq 3000); do connect-musl 4 api.example.com 80; sleep 0.1; done >/talk/calls
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: "@yearly"
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        metadata: {labels: {app: report}}
        spec:
          nodeName: node-1
          restartPolicy: Never
          containers:
            - {name: main, image: "localhost/busybox:test", command: [nc, -w, "10", 10.96.0.54, "5433", -e, "true"]}
