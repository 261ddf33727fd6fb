# No node begins until every PostgreSQL cluster, in any namespace, has all of its instances back.
apiVersion: driftlog.dev/v1alpha1
kind: TalosCluster
metadata:
  name: home
spec:
  talosVersion: v1.13.9
  kubernetesVersion: v1.35.2
  gates:
    - name: postgres
      cel:
        apiVersion: postgresql.cnpg.io/v1
        kind: Cluster
        # A hibernated cluster has no instances. readyInstances is left out while it is zero.
        expression: >-
          (has(object.metadata.annotations) && 'cnpg.io/hibernation' in object.metadata.annotations &&
          object.metadata.annotations['cnpg.io/hibernation'] == 'on') ||
          status.phase == 'Cluster in healthy state' &&
          has(status.readyInstances) && status.readyInstances == object.spec.instances
