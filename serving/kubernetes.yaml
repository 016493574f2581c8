# Needs the image from the Dockerfile, a volume claim `textrisk-models` that holds claims/1, claims/2, ...,
# and the config map from docs/serving.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: textrisk
spec:
  selector:
    matchLabels: {app: textrisk}
  template:
    metadata:
      labels: {app: textrisk}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8501"
        prometheus.io/path: /monitoring/prometheus/metrics
    spec:
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/arch: amd64}
      containers:
        - name: serving
          image: registry.example.com/textrisk-serving:2.22.0
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # The status page also answers for a version that failed to load; the metadata page does not.
          startupProbe:
            httpGet: {path: /v1/models/claims/labels/stable/metadata, port: rest}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /v1/models/claims/labels/stable/metadata, port: rest}
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: grpc}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: config, mountPath: /config, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: textrisk-models, readOnly: true}
        - name: config
          configMap: {name: textrisk-config}
---
apiVersion: v1
kind: Service
metadata:
  name: textrisk
spec:
  # Inside the cluster only: the server has no authentication.
  type: ClusterIP
  selector: {app: textrisk}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc}
    - {name: rest, port: 8501, targetPort: rest}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: textrisk
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: textrisk}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
