# Watches a lake and sends its commits to the collector. Set your own --watch.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rowline-sidecar  # Bind your cloud's workload identity to this.
---
apiVersion: v1
kind: Service
metadata:
  name: rowline-sidecar
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: rowline, app.kubernetes.io/component: sidecar}
  ports:
    - {name: http, port: 5050, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rowline-sidecar
spec:
  serviceName: rowline-sidecar
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rowline, app.kubernetes.io/component: sidecar}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rowline, app.kubernetes.io/component: sidecar}
    spec:
      serviceAccountName: rowline-sidecar
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rowline
          image: rowline
          args:
            - serve
            - --host=0.0.0.0
            - --port=5050
            - --write-token-file=/etc/rowline/tokens/write
            - --read-token-file=/etc/rowline/tokens/read
            - --max-queue-size=2GB
            - --store=none  # The collector keeps it.
            - --watch=s3://lake/warehouse
            - --shard=$(POD_INDEX)/1  # The last number is the number of replicas.
            - --sink=http://rowline-collector:5050?name=collector&token_file=/etc/rowline/tokens/write
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          envFrom:
            # Variables for the store and the catalog, such as AWS_REGION.
            - secretRef: {name: rowline-storage, optional: true}
          ports:
            - {name: http, containerPort: 5050}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/rowline}
            - {name: tokens, mountPath: /etc/rowline/tokens, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tokens
          secret: {secretName: rowline-tokens, defaultMode: 288}  # 0440
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
