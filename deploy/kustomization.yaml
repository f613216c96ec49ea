# Rendered from the Helm chart by deploy/render.sh. Do not edit: see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [keeldns.yaml]
