# No node begins while a Longhorn volume lacks a replica. With no volumes at all, the gate is closed.
apiVersion: driftlog.dev/v1alpha1
kind: TalosCluster
metadata:
  name: home
spec:
  talosVersion: v1.13.9
  kubernetesVersion: v1.35.2
  gates:
    - name: longhorn
      cel:
        apiVersion: longhorn.io/v1beta2
        kind: Volume
        namespace: longhorn-system
        # A detached volume's robustness is unknown, unless it is faulted.
        expression: >-
          status.robustness == 'healthy' ||
          (status.state == 'detached' && status.robustness != 'faulted')
