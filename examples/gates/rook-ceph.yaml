# No node begins until Ceph has reported itself healthy since the last disruption.
apiVersion: driftlog.dev/v1alpha1
kind: TalosCluster
metadata:
  name: home
spec:
  talosVersion: v1.13.9
  kubernetesVersion: v1.35.2
  gates:
    - name: ceph
      cel:
        apiVersion: ceph.rook.io/v1
        kind: CephCluster
        namespace: rook-ceph
        # A noout flag makes Ceph report HEALTH_WARN. To keep it set for a whole upgrade, add:
        #   || status.ceph.details.all(check, check == 'OSDMAP_FLAGS')
        expression: status.ceph.health == 'HEALTH_OK'
        observedAt: status.ceph.lastChecked
