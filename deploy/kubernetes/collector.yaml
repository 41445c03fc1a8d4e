# Takes events from the sidecar and other producers, and delivers them. Set your own --sink.
apiVersion: v1
kind: Service
metadata:
  name: rowline-collector
spec:
  selector: {app.kubernetes.io/name: rowline, app.kubernetes.io/component: collector}
  ports:
    - {name: http, port: 5050, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rowline-collector
spec:
  serviceName: rowline-collector
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rowline, app.kubernetes.io/component: collector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rowline, app.kubernetes.io/component: collector}
    spec:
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
            - --max-queue-size=10GB
            - --sink=marquez+http://marquez:5000?name=marquez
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
            limits: {memory: 2Gi}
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
          requests: {storage: 20Gi}
