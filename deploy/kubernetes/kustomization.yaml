apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - collector.yaml
  - sidecar.yaml
images:
  # Where you pushed the image built from deploy/Dockerfile.
  - name: rowline
    newName: registry.example/rowline
    newTag: 0.2.0
