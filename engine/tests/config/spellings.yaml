# Valid for Talos, but not as Talos would write it.
version: v1alpha1
debug: Yes
persist: "off"
machine:
  type: !!str worker
  certSANs: [a, ~, "", 010, 1.10]
  nodeLabels: {true: off, 5: 0x10, none: ~, "a: b": 'it''s', "<": "<<", bytes: !!binary /w==, text: !!binary YQ==}
  env:
    FOLDED: >
      one
      two

      three
    KEPT: |+
      one

    INDENTED: |2
        one
      two
    PLAIN: one
      two

      three
    ESCAPED: "\e\t\u2028\x85 \U0001F600"
  kubelet:
    extraArgs: {a: 5, b: true, c: 60s}
    extraConfig:
      numbers: [1.0, 1.50, 1e3, 0x1F, 0o17, 017, 08, 1_000, -0b11, +5, .5, .inf, -.inf, .nan]
      strings: [yes, off, "5", 'true', "null", 1.2.3, 0x, -a, 1e, "12:30", inf, !!str 5]
      empties: [~, {}, [], "", [[a], {b: []}]]
  time: {bootTimeout: 1.5h0.5s, servers: []}
  disks: [{device: /dev/sdb, partitions: [{size: 2GB, mountpoint: /a}, {size: 1024, mountpoint: /b}]}]
  files: [{permissions: 0644}, {permissions: 420}, {permissions: 0x1a4}]
  network:
    interfaces: [{interface: a, mtu: 1_500, routes: [{metric: 0}], vlans: [{vlanId: 0o10}], bond: {}}]
  systemDiskEncryption: {state: {keys: [{nodeID: {}}, {slot: 1, tpm: {}}]}}
---
apiVersion: v1alpha1
kind: LinkConfig
name: a
addresses: [{address: "2001:0DB8:0:0::0001/64"}]
routes: [{gateway: "2001:DB8::2"}]
---
apiVersion: v1alpha1
kind: DummyLinkConfig
name: b
hardwareAddr: 00:00:5E:00:53:21
---
apiVersion: v1alpha1
kind: NetworkRuleConfig
name: a
portSelector: {ports: [80, 81-81, "82-90"], protocol: tcp}
---
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: a
configFiles:
  - mountPath: /a
    # The test cuts the file's last line break, and with it this value's.
    content: |
      last
