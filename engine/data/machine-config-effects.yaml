# What each field of a machine config does to a running node, in Talos 1.8 to 1.14. Read from Talos's source.
#
# A field is written as its document's kind, unless that is v1alpha1, and its keys, joined by dots. Names of
# documents and positions in lists are left out. A `*` at the end of a part stands for any text.

# The entry with the longest field that contains a change decides. A change that no entry contains, or to a key
# that machine-config-fields.txt lacks, is guarded and is taken to have every effect.
#
# effects:
#   (none)                 live: it takes effect at once, or only when the node is next installed or upgraded
#   reboot                 it takes effect only at a boot
#   reboot-before-1.14     the same up to Talos 1.13, and at once from 1.14
#   reboot-unless-added    an addition takes effect at once, and any other change only at a boot
#   staged                 up to 1.13, Talos refuses to apply it without a reboot
#   network                it may cut the node off
#   kubelet                it restarts the kubelet
#   apiserver, controller-manager, scheduler
#                          it restarts that static pod; `static-pods` stands for all three
# guard:                   the change needs a person's `allow`, for this reason
# unless:                  the guard is lifted if the two configs have this result in common: see config/guards.rs
# wholeDocument:           the entry is only for adding or removing the document, and then covers all its fields
changes:
  # Live.
  - fields: [debug, machine.install, machine.logging, machine.nodeAnnotations, machine.nodeLabels,
      machine.nodeTaints, machine.pods, machine.registries, machine.seccompProfiles, machine.sysctls,
      machine.sysfs, machine.time, machine.features.imageCache, machine.features.kubernetesTalosAPIAccess,
      cluster.adminKubeconfig]
  - fields: [CRIBaseRuntimeSpecConfig, CRICustomizationConfig, ContainerConfig, EtcFileConfig, EventSinkConfig,
      FilesystemScrubConfig, FilesystemTrimConfig, HTTPProbeConfig, ImageCacheConfig, ImageVerificationConfig,
      KmsgLogConfig, KubeNodeConfig, KubeStaticPodConfig, KubeTalosAPIAccessConfig, OOMConfig,
      RegistryMirrorConfig, RegistryTLSConfig, SysctlConfig, SysfsConfig, TCPProbeConfig, TimeSyncConfig,
      TrustedRootsConfig, UdevRulesConfig, UnattendedInstallConfig, WatchdogTimerConfig, ZswapConfig]
  # Talos creates the missing objects of these manifests at once. It changes and deletes none.
  - fields: [cluster.coreDNS, cluster.externalCloudProvider, cluster.extraManifestHeaders,
      cluster.extraManifests, cluster.inlineManifests, cluster.network.cni, cluster.proxy, KubeCoreDNSConfig,
      KubeExternalManifestConfig, KubeFlannelCNIConfig, KubeInlineManifestConfig, KubeProxyConfig]
  # The filesystem settings among these are used only when a volume is first formatted.
  - fields: [ExistingVolumeConfig.mount, ExistingVolumeConfig.scrub, ExistingVolumeConfig.trim,
      ExternalVolumeConfig.mount, UserVolumeConfig.filesystem.xfs, UserVolumeConfig.mount,
      UserVolumeConfig.scrub, UserVolumeConfig.trim, VolumeConfig]

  # Restarts the kubelet or a static pod.
  - fields: [machine.kubelet, cluster.allowSchedulingOnControlPlanes, cluster.allowSchedulingOnMasters,
      KubeCredentialProviderConfig, KubeletConfig]
    effects: [kubelet]
  - fields: [cluster.apiServer, KubeAPIServerConfig, KubeAdmissionControlConfig, KubeAuditPolicyConfig,
      KubeAuthenticationConfig, KubeAuthorizerConfig]
    effects: [apiserver]
  - fields: [machine.controlPlane.controllerManager, cluster.controllerManager, KubeControllerManagerConfig,
      KubeNetworkConfig.nodeCIDRMaskSizeIPv4, KubeNetworkConfig.nodeCIDRMaskSizeIPv6]
    effects: [controller-manager]
  # The API server's pod carries the version of the scheduler's settings, so it restarts too.
  - fields: [machine.controlPlane.scheduler, cluster.scheduler, KubeSchedulerConfig]
    effects: [scheduler, apiserver]
  - fields: [cluster.externalCloudProvider.enabled]
    effects: [apiserver, controller-manager, kubelet]
  # Talos issues new control plane certificates whenever the status of time sync changes.
  - fields: [machine.time.disabled, TimeSyncConfig.enabled]
    effects: [static-pods]

  # Needs a reboot.
  - fields: [version, persist, machine.env, machine.files, machine.features.apidCheckExtKeyUsage,
      machine.features.diskQuotaSupport, machine.features.rbac]
    effects: [staged, reboot]
  - fields: [machine.baseRuntimeSpecOverrides, machine.udev]
    effects: [staged]
  - fields: [cluster.etcd, EnvironmentConfig, SecurityProfileConfig, UserVolumeConfig.filesystem,
      VolumeConfig.mount]
    effects: [reboot]
  # Pods' image pulls use new credentials only after containerd restarts, which Talos 1.14 does by itself.
  - fields: [machine.registries.config.*.auth, RegistryAuthConfig]
    effects: [reboot-before-1.14]
  # Talos loads a new module at once, but never unloads one or gives it new parameters.
  - fields: [machine.kernel, KernelModuleConfig]
    effects: [reboot-unless-added]

  # May cut the node off.
  - fields: [machine.certSANs, machine.network, machine.features.hostDNS,
      machine.features.nodeAddressSortAlgorithm, machine.sysctls.net*, machine.sysfs.bus*, machine.sysfs.class*,
      machine.sysfs.devices*, SysctlConfig.params.net*, SysfsConfig.params.bus*, SysfsConfig.params.class*,
      SysfsConfig.params.devices*]
    effects: [network]
  - fields: [BGPInstanceConfig, BlackholeRouteConfig, BondConfig, BridgeConfig, DHCPv4Config, DHCPv6Config,
      DummyLinkConfig, EthernetConfig, HCloudVIPConfig, KubeSpanConfig, KubeSpanEndpointsConfig,
      Layer2VIPConfig, LinkAliasConfig, LinkConfig, NetworkDefaultActionConfig, NetworkRuleConfig,
      ResolverConfig, RoutingRuleConfig, SideroLinkConfig, StaticHostConfig, VLANConfig, VRFConfig, VethConfig,
      WireguardConfig]
    effects: [network]
  # KubeSpan and KubePrism find their peers through discovery.
  - fields: [cluster.discovery, DiscoveryServiceConfig]
    effects: [network]
  # The extension's service restarts at once, and it may be a VPN that carries the node's traffic.
  - fields: [ExtensionServiceConfig]
    effects: [network]
  - fields: [machine.kubelet.nodeIP, machine.kubelet.extraArgs.node-ip, KubeNodeConfig.nodeIP,
      KubeletConfig.extraArgs.node-ip]
    effects: [network, kubelet]
  - fields: [machine.features.kubePrism, KubePrismConfig]
    effects: [network, kubelet, static-pods]
  - fields: [cluster.apiServer.certSANs, cluster.controlPlane.localAPIServerPort, KubeAPIServerConfig.apiPort,
      KubeAPIServerConfig.certExtraSANs]
    effects: [network, static-pods]

  # Guarded: the node's role and name.
  - fields: [machine.type]
    effects: [staged, reboot]
    guard: A control plane that becomes a worker stays a member of etcd without running it, and a worker that
      becomes a control plane joins etcd.
  - fields: [machine.network.hostname, HostnameConfig]
    effects: [network, kubelet]
    guard: &renamed Under a new name the kubelet registers a new Node. The old Node stays behind, with the
      volumes that are bound to it.
    unless: same-hostname
  - fields: [machine.features.stableHostname]
    effects: [staged, kubelet]
    guard: *renamed
    unless: same-hostname
  - fields: [DHCPv4Config.ignoreHostname, DHCPv6Config.ignoreHostname]
    effects: [network, kubelet]
    guard: *renamed
    unless: static-hostname
  - fields: [machine.kubelet.registerWithFQDN, KubeNodeConfig.registerWithFQDN]
    effects: [kubelet]
    guard: *renamed
    unless: same-value
  - fields: [machine.kubelet.extraArgs.hostname-override, KubeletConfig.extraArgs.hostname-override]
    effects: [kubelet]
    guard: *renamed
    unless: same-value
  - fields: [machine.kubelet.skipNodeRegistration, KubeNodeConfig.skipNodeRegistration]
    effects: [kubelet, apiserver]
    guard: A kubelet that skips registration stops talking to the cluster, so its Node loses its pods.
    unless: same-value

  # Guarded: secrets and the cluster's identity.
  - fields: [machine.token]
    effects: [staged, network]
    guard: A worker whose token differs from the control planes' gets no certificate for its Talos API.
  - fields: [machine.ca, machine.acceptedCAs]
    effects: [network]
    guard: Clients and nodes with certificates from another CA can no longer reach this node's Talos API.
  - fields: [cluster.id, DiscoveryIdentityConfig.clusterID]
    effects: [network]
    guard: &discovery With another cluster id or secret, the node no longer finds its peers through discovery.
    unless: same-value
  - fields: [cluster.secret, DiscoveryIdentityConfig.clusterSecret]
    effects: [network]
    guard: *discovery
    unless: same-value
  - fields: [cluster.clusterName, KubeClusterConfig.clusterName]
    effects: [static-pods]
    guard: Another cluster name usually means that the config was made for another cluster.
    unless: same-value
  - fields: [cluster.controlPlane.endpoint, KubeClusterConfig.endpoint]
    effects: [network, kubelet, static-pods]
    guard: Nodes reach the API server at the endpoint. By default it is also the issuer of service account
      tokens, so the API server rejects every token that was issued before the change.
    unless: same-value
  - fields: [cluster.token]
    effects: [kubelet, static-pods]
    guard: A kubelet that needs a new certificate cannot join with a token that the cluster does not have.
  - fields: [cluster.ca.crt, cluster.acceptedCAs, KubeAPIServerCAConfig.issuingCA.cert,
      KubeAPIServerCAConfig.acceptedCAs]
    effects: [network, kubelet, static-pods]
    guard: &ca Kubelets, kubeconfigs and pods with certificates from another CA can no longer reach the API
      server.
    unless: same-value
  - fields: [cluster.ca.key, KubeAPIServerCAConfig.issuingCA.key]
    effects: [network, kubelet, static-pods]
    guard: *ca
    unless: same-value
  - fields: [cluster.aggregatorCA.crt, KubeAggregatorCAConfig.issuingCA.cert, KubeAggregatorCAConfig.acceptedCAs]
    effects: [static-pods]
    guard: &aggregator Extension API servers, such as metrics-server, reject the API server until they trust
      the new CA.
    unless: same-value
  - fields: [cluster.aggregatorCA.key, KubeAggregatorCAConfig.issuingCA.key]
    effects: [static-pods]
    guard: *aggregator
    unless: same-value
  - fields: [cluster.serviceAccount, KubeServiceAccountConfig.issuer.privateKey]
    effects: [static-pods]
    guard: &tokens The API server rejects service account tokens whose key, issuer or audience it no longer lists.
    unless: same-value
  - fields: [KubeServiceAccountConfig.issuer.issuerURL]
    effects: [static-pods]
    guard: *tokens
    unless: same-issuer
  - fields: [KubeServiceAccountConfig.accepted]
    effects: [static-pods]
    guard: *tokens
  - fields: [cluster.apiServer.extraArgs.service-account-issuer,
      KubeAPIServerConfig.extraArgs.service-account-issuer]
    effects: [apiserver]
    guard: *tokens
    unless: same-value
  - fields: [cluster.apiServer.extraArgs.api-audiences, KubeAPIServerConfig.extraArgs.api-audiences]
    effects: [apiserver]
    guard: *tokens
    unless: same-value
  - fields: [cluster.aescbcEncryptionSecret, cluster.secretboxEncryptionSecret, KubeEtcdEncryptionConfig]
    effects: [static-pods]
    guard: An API server reads a Secret only with a key of the same provider, name and value as the one that
      wrote it. Talos names the v1alpha1 keys `key2` (secretbox) and `key1` (aescbc), and lists `identity` last.
    unless: secrets-stay-readable

  # Guarded: the cluster's network and etcd.
  - fields: [cluster.network.dnsDomain, KubeNetworkConfig.dnsDomain]
    effects: [kubelet, static-pods]
    guard: New pods search a DNS domain that the running CoreDNS does not serve.
    unless: same-value
  - fields: [cluster.network.podSubnets, KubeNetworkConfig.podSubnets]
    effects: [controller-manager]
    guard: Nodes keep their pod ranges, and the controller manager fails if those are outside the new subnets.
    unless: same-value
  - fields: [cluster.network.serviceSubnets, KubeNetworkConfig.serviceSubnets]
    effects: [kubelet, static-pods]
    guard: Services keep their addresses, while the API server's certificate and the pods' DNS address move to
      the new subnet.
    unless: same-value
  - fields: [cluster.network.cni.name]
    guard: &cni Talos installs the new CNI at once, beside the old one, and undoing the config does not remove it.
    unless: no-new-cni
  - fields: [KubeFlannelCNIConfig]
    wholeDocument: true
    guard: *cni
    unless: no-new-cni
  - fields: [cluster.apiServer.extraArgs.etcd-prefix, KubeAPIServerConfig.extraArgs.etcd-prefix]
    effects: [apiserver]
    guard: The API server looks for its data in another place in etcd, and finds an empty cluster.
    unless: same-value
  - fields: [cluster.etcd.ca]
    effects: [reboot]
    guard: etcd members and API servers with different etcd CAs reject each other.
  - fields: [cluster.etcd.image]
    effects: [reboot]
    guard: etcd starts only on data that its own minor version or the one before wrote.
    unless: etcd-reads-its-data
  # These are not tried, because a try would change the member's address without the reboot.
  - fields: [cluster.etcd.advertisedSubnets, cluster.etcd.subnet]
    effects: [reboot]
    guard: The etcd member moves to another address, and is lost if its peers cannot reach it there.
  - fields: [cluster.etcd.extraArgs.force-new-cluster]
    effects: [reboot]
    guard: With `force-new-cluster`, etcd drops all other members at its next start.

  # Guarded: disks and volumes.
  - fields: [machine.install.disk, machine.install.diskSelector, UnattendedInstallConfig.provisioning.diskSelector]
    guard: After a reset, Talos installs over the disk that is named here.
  - fields: [machine.disks]
    effects: [staged]
    guard: Talos partitions and formats the listed disks, and a boot does not finish until all are mounted.
  - fields: [machine.systemDiskEncryption]
    effects: [staged, reboot]
    guard: &encryption Talos never encrypts or decrypts an existing volume. If encryption is added or removed,
      or every key is replaced at once, the volume cannot be opened at a later boot unless it is wiped.
    unless: volume-still-opens
  - fields: [RawVolumeConfig.encryption, SwapVolumeConfig.encryption, UserVolumeConfig.encryption,
      VolumeConfig.encryption]
    effects: [reboot]
    guard: *encryption
    unless: volume-still-opens
  - fields: [RawVolumeConfig, SwapVolumeConfig, UserVolumeConfig]
    wholeDocument: true
    guard: A new volume is created at once on a selected disk, which undoing the config does not reverse. A
      volume that is removed or renamed is taken away from whatever uses it.
  - fields: [ExistingVolumeConfig, ExternalVolumeConfig]
    wholeDocument: true
    guard: A volume that is removed or renamed is unmounted at once, under the pods that use it.
    unless: document-is-new
  - fields: [RawVolumeConfig.provisioning, SwapVolumeConfig.provisioning, UserVolumeConfig.provisioning,
      VolumeConfig.provisioning]
    effects: [reboot]
    guard: A partition never moves or shrinks, but it may grow for good at the next boot. A volume that does not
      exist then is created on the selected disk.
  - fields: [ExistingVolumeConfig.discovery, ExternalVolumeConfig.filesystemType,
      ExternalVolumeConfig.mount.virtiofs, UserVolumeConfig.volumeType]
    effects: [reboot]
    guard: After the next boot, another volume may be mounted at the same path.
  - fields: [UserVolumeConfig.filesystem.type]
    effects: [reboot]
    guard: Talos does not convert a filesystem, so the volume is not mounted after the next boot.
  - fields: [LVMLogicalVolumeConfig, LVMVolumeGroupConfig]
    guard: Talos takes the selected disks and creates or grows the volumes at once, which undoing the config
      does not reverse.
  - fields: [RAIDArrayConfig]
    guard: Talos builds the array at once on the selected devices, even if they hold a filesystem.
  - fields: [PCIDriverRebindConfig]
    effects: [network]
    guard: Talos takes the device from its driver at once, even if it is the network card or the controller of
      a mounted disk.

# Values that are refused before a node gets them.
#
# when:            the condition on the fields: see config/faults.rs
# fails:           `boot` if Talos accepts the config, and the node or a component then does not start;
#                  `validation` if Talos rejects it; `install` if only an installer for bare metal rejects it
# since, until:    the first and the last Talos minor that it holds for
# role:            it holds only for nodes of this role
refused:
  - fields: [machine.files]
    when: bad-file-operation
    fails: boot
    why: needs an `op` of create, append or overwrite, or the boot fails
  - fields: [machine.files]
    when: creates-outside-var
    fails: boot
    why: creates a file outside /var, which fails the boot
  - fields: [machine.files]
    when: second-cri-customization
    fails: boot
    until: "1.13"
    why: is a second entry for /etc/cri/conf.d/20-customization.part, which fails the boot; join the two
  - fields: [machine.env]
    when: {has-key: [""]}
    fails: boot
    why: is a variable without a name, which fails the boot
  - fields: [cluster.network.podSubnets, cluster.network.serviceSubnets]
    when: not-a-subnet
    fails: boot
    why: is not an address with a prefix length, so the node cannot work out its own addresses

  # With a reserved argument, the running component keeps its old settings, so the node looks well until it boots.
  - fields: [machine.kubelet.extraArgs, KubeletConfig.extraArgs]
    when: {has-key: [bootstrap-kubeconfig, cert-dir, config, container-runtime, container-runtime-endpoint,
      kubeconfig]}
    fails: boot
    why: &reserved is reserved by Talos, so the component would not start at the next boot
  - fields: &apiserver [cluster.apiServer.extraArgs, KubeAPIServerConfig.extraArgs]
    when: {has-key: [client-ca-file, encryption-provider-config, etcd-cafile, etcd-certfile, etcd-keyfile,
      etcd-servers, kubelet-client-certificate, kubelet-client-key, proxy-client-cert-file,
      proxy-client-key-file, requestheader-client-ca-file, service-account-key-file,
      service-account-signing-key-file, tls-cert-file, tls-private-key-file]}
    fails: boot
    role: controlplane
    why: *reserved
  - fields: *apiserver
    when: {has-key: [authorization-config]}
    fails: boot
    since: "1.9"
    role: controlplane
    why: *reserved
  - fields: *apiserver
    when: {has-key: [tls-min-version]}
    fails: boot
    since: "1.14"
    role: controlplane
    why: *reserved
  - fields: [cluster.controllerManager.extraArgs, KubeControllerManagerConfig.extraArgs]
    when: {has-key: [authentication-kubeconfig, authorization-kubeconfig, cluster-signing-cert-file,
      cluster-signing-key-file, root-ca-file, service-account-private-key-file]}
    fails: boot
    role: controlplane
    why: *reserved
  - fields: [cluster.scheduler.extraArgs, KubeSchedulerConfig.extraArgs]
    when: {has-key: [authentication-kubeconfig, authorization-kubeconfig, config, kubeconfig]}
    fails: boot
    role: controlplane
    why: *reserved
  - fields: [cluster.proxy.extraArgs]
    when: {has-key: [kubeconfig]}
    fails: boot
    role: controlplane
    why: &manifests is reserved by Talos, which would render no bootstrap manifests
  - fields: [KubeProxyConfig.extraArgs]
    when: {has-key: [config]}
    fails: boot
    role: controlplane
    why: *manifests
  - fields: [cluster.etcd.extraArgs]
    when: {has-key: [auto-tls, cert-file, client-cert-auth, data-dir, key-file, listen-client-urls,
      listen-peer-urls, name, peer-auto-tls, peer-cert-file, peer-client-cert-auth, peer-key-file,
      peer-trusted-ca-file, trusted-ca-file]}
    fails: boot
    why: *reserved
  - fields: [cluster.etcd.extraArgs]
    when: {has-key: [experimental-compact-hash-check-enabled, experimental-initial-corrupt-check,
      experimental-watch-progress-notify-interval]}
    fails: boot
    until: "1.13"
    why: *reserved
  - fields: [cluster.etcd.extraArgs]
    when: {has-key: [feature-gates, listen-client-http-urls, tls-min-version, watch-progress-notify-interval]}
    fails: boot
    since: "1.14"
    why: *reserved

  # Talos 1.14 has no defaults for these, and runs a control plane without the parts that need them.
  - fields: [cluster.etcd.image]
    when: {older-than: v3.6.0}
    fails: boot
    since: "1.14"
    why: is older than etcd 3.6, and does not know the arguments that Talos gives it
  - &incomplete
    fields: [cluster.network, KubeNetworkConfig]
    when: missing
    fails: boot
    since: "1.14"
    role: controlplane
    why: is missing, so the control plane would not start
  - {<<: *incomplete, fields: [cluster.controlPlane.endpoint, KubeClusterConfig.endpoint]}
  - {<<: *incomplete, fields: [cluster.ca, KubeAPIServerCAConfig]}
  - {<<: *incomplete, fields: [cluster.aggregatorCA, KubeAggregatorCAConfig]}
  - {<<: *incomplete, fields: [cluster.serviceAccount, KubeServiceAccountConfig]}
  - {<<: *incomplete, fields: [cluster.etcd.ca]}
  - fields: [KubeAPIServerConfig]
    when: no-default-authorizers
    fails: boot
    why: needs KubeAuthorizerConfig documents of the types Node and RBAC, or kubelets and controllers are denied

  - fields: [cluster.secretboxEncryptionSecret, cluster.aescbcEncryptionSecret, KubeEtcdEncryptionConfig]
    when: missing
    fails: validation
    since: "1.14"
    role: controlplane
    why: is missing, and Talos requires an etcd encryption key
  - fields: [HostnameConfig]
    when: auto-and-hostname
    fails: validation
    why: "has both `auto` and `hostname`; set `auto: off`"
  - fields: [machine.ca.key, machine.network.interfaces.vip, cluster.ca.key, cluster.etcd]
    when: present
    fails: validation
    role: worker
    why: is only for control planes
  - fields: [machine.kubelet.extraArgs, cluster.apiServer.extraArgs, cluster.controllerManager.extraArgs,
      cluster.etcd.extraArgs, cluster.proxy.extraArgs, cluster.scheduler.extraArgs]
    when: has-list
    fails: validation
    until: "1.12"
    why: is a list, which needs Talos 1.13
  - fields: &sizes [RawVolumeConfig.provisioning.maxSize, SwapVolumeConfig.provisioning.maxSize,
      UserVolumeConfig.provisioning.maxSize, VolumeConfig.provisioning.maxSize]
    when: {contains: "%"}
    fails: validation
    until: "1.11"
    why: is a percentage, which needs Talos 1.12
  - fields: *sizes
    when: {contains: "-"}
    fails: validation
    until: "1.12"
    why: is negative, which needs Talos 1.13
  - fields: [VolumeConfig.name]
    when: {one-of: [CRI, ETCD, KUBELET, LOG]}
    fails: validation
    until: "1.13"
    why: is a volume that needs Talos 1.14

  - fields: [machine.install.extraKernelArgs]
    when: {beside: machine.install.grubUseUKICmdline}
    fails: install
    why: "is set beside `grubUseUKICmdline: true`, which the installer rejects at every upgrade"
  - fields: [machine.install]
    when: no-install-disk
    fails: install
    why: has no `disk` or `diskSelector`, which the installer rejects at every upgrade
  - fields: [machine.install]
    when: missing
    fails: install
    until: "1.13"
    why: is missing, which the installer rejects at every upgrade

# Talos rejects a config that has a document together with a v1alpha1 field that the document replaces.
replaces:
  CRIBaseRuntimeSpecConfig: [machine.baseRuntimeSpecOverrides]
  DiscoveryIdentityConfig: [cluster.id, cluster.secret]
  DiscoveryServiceConfig: [cluster.discovery]
  HostnameConfig: [machine.network.hostname, machine.features.stableHostname]
  ImageCacheConfig: [machine.features.imageCache]
  KubeAPIServerCAConfig: [cluster.ca]
  KubeAPIServerConfig: [cluster.apiServer, cluster.controlPlane.localAPIServerPort]
  KubeAdmissionControlConfig: [cluster.apiServer.admissionControl]
  KubeAggregatorCAConfig: [cluster.aggregatorCA]
  KubeAuditPolicyConfig: [cluster.apiServer.auditPolicy]
  KubeAuthorizerConfig: [cluster.apiServer.admissionControl]
  KubeClusterConfig: [cluster.clusterName, cluster.controlPlane.endpoint]
  KubeControllerManagerConfig: [cluster.controllerManager, machine.controlPlane.controllerManager]
  KubeCoreDNSConfig: [cluster.coreDNS]
  KubeCredentialProviderConfig: [machine.kubelet]
  KubeEtcdEncryptionConfig: [cluster.aescbcEncryptionSecret, cluster.secretboxEncryptionSecret]
  KubeFlannelCNIConfig: [cluster.network]
  KubeNetworkConfig: [cluster.network]
  KubeNodeConfig: [machine.nodeAnnotations, machine.nodeLabels, machine.nodeTaints, machine.kubelet.nodeIP,
    machine.kubelet.registerWithFQDN, machine.kubelet.skipNodeRegistration,
    cluster.allowSchedulingOnControlPlanes, cluster.allowSchedulingOnMasters]
  KubePrismConfig: [machine.features.kubePrism]
  KubeProxyConfig: [cluster.proxy]
  KubeSchedulerConfig: [cluster.scheduler, machine.controlPlane.scheduler]
  KubeSpanConfig: [machine.network.kubespan]
  KubeTalosAPIAccessConfig: [machine.features.kubernetesTalosAPIAccess]
  KubeletConfig: [machine.kubelet]
  ResolverConfig: [machine.network.nameservers, machine.network.searchDomains, machine.network.disableSearchDomain]
  ResolverConfig.hostDNS: [machine.features.hostDNS]
  TimeSyncConfig: [machine.time.disabled, machine.time.servers, machine.time.bootTimeout]
  UnattendedInstallConfig: [machine.install]
