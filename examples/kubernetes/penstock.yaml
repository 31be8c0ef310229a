# Build and push the image from the Dockerfile, and name it below. Then:
#
#   kubectl create secret generic penstock --from-literal=CLICKHOUSE_PASSWORD=...
#   kubectl apply -f penstock.yaml
#
# Running hosts reload when the ConfigMap changes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: penstock
data:
  penstock.yaml: |
    kafka:
      brokers: kafka:9092
    clickhouse:
      url: http://clickhouse:8123
      password: ${CLICKHOUSE_PASSWORD:-}
    http: :9464
    memory_limit: 512MiB
    threads: 2
    cache_dir: /cache
    pipelines:
      events:
        topics: [events]
        tables: [events]
        plugin: json
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: penstock
spec:
  replicas: 2
  selector:
    matchLabels: { app: penstock }
  template:
    metadata:
      labels: { app: penstock }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: penstock
          image: penstock:0.1.0
          env:
            - { name: PENSTOCK_LOG_FORMAT, value: json }
          envFrom:
            - secretRef: { name: penstock }
          ports:
            - { name: http, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
          resources:
            requests: { cpu: "1", memory: 768Mi }
            limits: { memory: 768Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/penstock, readOnly: true }
            - { name: cache, mountPath: /cache }
      volumes:
        - name: config
          configMap: { name: penstock }
        - name: cache
          emptyDir: {}
