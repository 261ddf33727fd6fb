# SECRET stands wherever a config can hold a secret.
version: v1alpha1
machine:
  token: SECRET
  ca: {key: SECRET}
  env: {A: SECRET}
  files: [{path: /a, content: SECRET}]
  pods: [{spec: SECRET}]
  sysctls: {net.ipv4.tcp_fastopen_key: SECRET-00000000}
  nodeAnnotations: {a: SECRET}
  install: {extraKernelArgs: [SECRET], image: "user:SECRET@example.com/installer:v1"}
  kubelet: {extraArgs: {a: SECRET}, extraConfig: {a: SECRET}, credentialProviderConfig: {a: SECRET}}
  logging: {destinations: [{endpoint: "tcp://SECRET@example.com"}]}
  registries:
    mirrors: {a: {endpoints: ["https://SECRET@example.com"]}}
    config:
      a:
        auth: {username: SECRET, password: SECRET, auth: SECRET, identityToken: SECRET}
        tls: {clientIdentity: {key: SECRET}}
  network:
    interfaces:
      - interface: a
        wireguard: {privateKey: SECRET}
        vip: &vip {equinixMetal: {apiToken: SECRET}, hcloud: {apiToken: SECRET}}
        vlans: [{vlanId: 1, vip: *vip}]
  systemDiskEncryption:
    state: &encryption {keys: [{static: {passphrase: SECRET}}]}
    ephemeral: *encryption
  future: {image: SECRET}
cluster:
  secret: SECRET
  token: SECRET
  aescbcEncryptionSecret: SECRET
  secretboxEncryptionSecret: SECRET
  ca: {key: SECRET}
  aggregatorCA: {key: SECRET}
  serviceAccount: {key: SECRET}
  etcd: {ca: {key: SECRET}, extraArgs: {a: SECRET}}
  controlPlane: {endpoint: "https://example.com/SECRET"}
  apiServer: {env: {A: SECRET}, extraArgs: {a: [SECRET, b]}, authorizationConfig: [{webhook: {a: SECRET}}]}
  inlineManifests: [{name: a, contents: SECRET}]
  extraManifests: ["https://example.com/?SECRET"]
  extraManifestHeaders: {image: SECRET}
--- {apiVersion: v1alpha1, kind: SideroLinkConfig, apiUrl: "https://a/?jointoken=SECRET", uniqueToken: SECRET}
--- {apiVersion: v1alpha1, kind: WireguardConfig, name: a, privateKey: SECRET, peers: [{presharedKey: SECRET}]}
--- {apiVersion: v1alpha1, kind: RegistryAuthConfig, name: a, username: SECRET, password: SECRET}
--- {apiVersion: v1alpha1, kind: RegistryAuthConfig, name: b, auth: SECRET, identityToken: SECRET}
--- {apiVersion: v1alpha1, kind: RegistryTLSConfig, name: a, ca: SECRET, clientIdentity: {key: SECRET}}
--- {apiVersion: v1alpha1, kind: VolumeConfig, name: a, encryption: *encryption}
--- {apiVersion: v1alpha1, kind: UserVolumeConfig, name: a, encryption: *encryption}
--- {apiVersion: v1alpha1, kind: RawVolumeConfig, name: a, encryption: *encryption}
--- {apiVersion: v1alpha1, kind: SwapVolumeConfig, name: a, encryption: *encryption}
--- {apiVersion: v1alpha1, kind: HCloudVIPConfig, name: a, apiToken: SECRET}
--- {apiVersion: v1alpha1, kind: KubeAPIServerCAConfig, issuingCA: {key: SECRET}}
--- {apiVersion: v1alpha1, kind: KubeAggregatorCAConfig, issuingCA: {key: SECRET}}
--- {apiVersion: v1alpha1, kind: KubeServiceAccountConfig, issuer: {privateKey: SECRET}}
--- {apiVersion: v1alpha1, kind: KubeEtcdEncryptionConfig, config: {keys: [{secret: SECRET}], secret: SECRET}}
--- {apiVersion: v1alpha1, kind: DiscoveryIdentityConfig, clusterSecret: SECRET}
--- {apiVersion: v1alpha1, kind: EtcFileConfig, name: a, contents: SECRET}
--- {apiVersion: v1alpha1, kind: CRICustomizationConfig, name: a, content: SECRET}
--- {apiVersion: v1alpha1, kind: KubeInlineManifestConfig, name: a, manifest: SECRET}
--- {apiVersion: v1alpha1, kind: KubeStaticPodConfig, name: a, pod: {image: SECRET}}
--- {apiVersion: v1alpha1, kind: KubeExternalManifestConfig, name: a, headers: {a: SECRET}, url: SECRET}
--- {apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {A: SECRET}}
--- {apiVersion: v1alpha1, kind: ContainerConfig, name: a, environment: [SECRET], args: [SECRET]}
--- {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: a, environment: [SECRET]}
--- {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: b, configFiles: [{mountPath: /a, content: SECRET}]}
--- {apiVersion: v1alpha1, kind: KubeCredentialProviderConfig, configuration: {a: SECRET}}
--- {apiVersion: v1alpha1, kind: KubeAuthorizerConfig, name: a, webhook: {a: SECRET}}
--- {apiVersion: v1alpha1, kind: KubeClusterConfig, endpoint: "https://user:SECRET@example.com"}
--- {apiVersion: v1alpha1, kind: KubeFutureConfig, image: SECRET}
