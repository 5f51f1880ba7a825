apiVersion: apps/v1
kind: Deployment
metadata: {namespace: edge, name: proxy}
spec:
  replicas: 2
  selector: {matchLabels: {app: proxy}}
  template:
    metadata: {labels: {app: proxy}}
    spec:
      containers:
        - name: proxy
          image: proxy
          ports:
            - {name: https, containerPort: 8443}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shop, name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: web
          ports:
            - {name: http, containerPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: web}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shop, name: catalog}
spec:
  replicas: 2
  selector: {matchLabels: {app: catalog}}
  template:
    metadata: {labels: {app: catalog}}
    spec:
      containers:
        - name: catalog
          image: catalog
          ports:
            - {name: grpc, containerPort: 9000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shop, name: cart}
spec:
  replicas: 2
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec:
      containers:
        - name: cart
          image: cart
          ports:
            - {name: grpc, containerPort: 9000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shop, name: checkout}
spec:
  replicas: 2
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      containers:
        - name: checkout
          image: checkout
          ports:
            - {name: grpc, containerPort: 9000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: shop, name: cache}
spec:
  replicas: 1
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers:
        - name: cache
          image: cache
          ports:
            - {name: redis, containerPort: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {namespace: shop, name: db}
spec:
  replicas: 2
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers:
        - name: db
          image: db
          ports:
            - {name: postgres, containerPort: 5432}
---
apiVersion: v1
kind: Service
metadata: {namespace: shop, name: db}
spec:
  selector: {app: db}
  ports: [{port: 5432, targetPort: postgres}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {namespace: shop, name: report}
spec:
  schedule: 0 3 * * *
  jobTemplate:
    spec:
      template:
        metadata: {labels: {app: report}}
        spec:
          restartPolicy: Never
          containers: [{name: report, image: report}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: payments, name: charge}
spec:
  replicas: 2
  selector: {matchLabels: {app: charge}}
  template:
    metadata: {labels: {app: charge}}
    spec:
      containers:
        - name: charge
          image: charge
          ports:
            - {name: https, containerPort: 8443}
