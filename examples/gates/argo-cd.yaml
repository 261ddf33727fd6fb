# No node begins until Argo CD has found these Applications Synced and Healthy since the last disruption.
apiVersion: driftlog.dev/v1alpha1
kind: TalosCluster
metadata:
  name: home
spec:
  talosVersion: v1.13.9
  kubernetesVersion: v1.35.2
  gates:
    - name: platform
      argoCD:
        name: platform
    - name: cilium
      argoCD:
        name: cilium
        namespace: argocd
        # The chart version or full commit hash that must be rolled out first.
        revision: 1.18.2
