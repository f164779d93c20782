# One model on CPU workers that scale to zero. docs/operations.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: plateau

resources:
  - redis.yaml
  - api.yaml
  - worker.yaml
  - autoscale.yaml

patches:
  - path: worker-memory.yaml

configMapGenerator:
  - name: worker
    envs: [worker.env]

# Point these at the registry that you pushed the images to.
images:
  - { name: plateau-api, newName: plateau, newTag: api }
  - { name: plateau-worker, newName: plateau, newTag: cpu }
