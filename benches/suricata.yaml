# Suricata as its manual advises for speed, logging only what the benchmark reads.
runmode: workers
mpm-algo: hs
spm-algo: hs
max-pending-packets: 8192
default-packet-size: 1514
classification-file: classification.config
reference-config-file: reference.config
threshold-file: /dev/null
unix-command: {enabled: no}
stats: {enabled: yes, interval: 1}
detect:
  profile: high
  sgh-mpm-context: auto
  prefilter: {default: auto}
af-packet:
  - interface: INTERFACE
    threads: 1
    cluster-id: 99
    cluster-type: cluster_flow
    use-mmap: yes
    tpacket-v3: yes
    ring-size: 32768
    block-size: 1048576
    checksum-checks: no
flow: {memcap: 512mb, hash-size: 131072, prealloc: 20000}
stream:
  memcap: 512mb
  checksum-validation: no
  midstream: true
  reassembly:
    memcap: 1gb
    depth: 1mb
    toserver-chunk-size: 2560
    toclient-chunk-size: 2560
app-layer:
  protocols:
    tls:
      enabled: yes
      ja3-fingerprints: auto
      ja4-fingerprints: yes
      encryption-handling: bypass
    dns: {tcp: {enabled: yes, detection-ports: {dp: 53}}, udp: {enabled: yes, detection-ports: {dp: 53}}}
    ssh: {enabled: yes, hassh: yes}
    http2: {enabled: yes}
    doh2: {enabled: yes}
    websocket: {enabled: yes}
    mdns: {enabled: yes}
    quic: {enabled: yes}
    smtp:
      enabled: yes
      mime: {decode-mime: yes, decode-base64: yes, decode-quoted-printable: yes, extract-urls: yes}
    pop3: {enabled: yes, detection-ports: {dp: 110}}
    ftp: {enabled: yes}
    tftp: {enabled: yes}
    smb: {enabled: yes, detection-ports: {dp: "139, 445"}}
    dcerpc: {enabled: yes}
    krb5: {enabled: yes}
    http:
      enabled: yes
      libhtp:
        default-config:
          personality: IDS
          request-body-limit: 100kb
          response-body-limit: 100kb
outputs:
  - eve-log:
      enabled: yes
      filetype: regular
      filename: eve.json
      types:
        - alert
        - stats
